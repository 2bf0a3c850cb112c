/*
 * Chrome's trace event JSON. Slices are "B" and "E", never "X": importers keep only those in the
 * file's order when times are equal, and that order is what nests them.
 */
#include "common/ticks.h"
#include "tools/export/formats.h"
#include "tools/export/viewer.h"
#include "tools/values.h"

/* From here on a double, which is what readers use, no longer holds nanoseconds. */
#define EXACT_LIMIT ((INT64_C(1) << 42) * MICROSECOND)

enum {
    FIXED_ROOM = 512 /* for all but an event's text */
};

struct chrome {
    struct viewer viewer; /* first, so that its address converts */
    int64_t origin;
};

static char *put_owner(char *at, const struct viewer_track *track)
{
    at = put_u64(put_text(at, ",\"pid\":"), track->pid);
    return track->tid ? put_u64(put_text(at, ",\"tid\":"), track->tid) : at;
}

static void describe(struct viewer *viewer, const struct viewer_track *track, const char *name)
{
    if (!name || (track->type != TRACK_PROCESS && track->type != TRACK_THREAD))
        return;
    struct output *out = viewer->out;
    output_printf(out, ",\n{\"ph\":\"M\",\"name\":\"%s_name\"",
                  track->type == TRACK_PROCESS ? "process" : "thread");
    output_commit(out, put_owner(output_room(out, FIXED_ROOM), track));
    output_text(out, ",\"args\":{\"name\":");
    output_json(out, name);
    output_text(out, "}}");
}

/* Leaves FIXED_ROOM / 2 for what follows. */
static char *open_event(struct chrome *chrome, const struct figure *figure, char phase)
{
    size_t name_size = strlen(figure->name);
    char *at = output_room(chrome->viewer.out, FIXED_ROOM + escape_room(name_size));
    at = put_text(at, ",\n{\"ph\":\"");
    *at++ = phase;
    uint64_t ts = figure->ts > chrome->origin ? (uint64_t)(figure->ts - chrome->origin) : 0;
    at = put_u64(put_text(at, "\",\"ts\":"), ts / MICROSECOND);
    at = put_digits(put_text(at, "."), (uint32_t)(ts % MICROSECOND), 3);
    at = put_owner(at, figure->track);
    /* speedscope ignores an end that lacks its begin's name. */
    return put_json(put_text(at, ",\"name\":"), figure->name, name_size);
}

/* The separator before the next member, which opens "args" for the first. */
static void next_argument(struct output *out, size_t *count)
{
    if ((*count)++)
        output_char(out, ',');
    else
        output_text(out, ",\"args\":{");
}

static void write_argument(struct output *out, const struct tbus_field_value *value)
{
    output_json(out, value->name);
    char *at = put_text(output_room(out, 1 + value_room(value)), ":");
    /* Perfetto reads no larger integer exactly. */
    if (value->type == TBUS_TYPE_U64 && value->number.u64 > INT64_MAX)
        at = put_text(put_u64(put_text(at, "\""), value->number.u64), "\"");
    else
        at = put_json_value(at, value);
    output_commit(out, at);
}

static void write_source(struct output *out, const struct tbus_site_info *source)
{
    output_text(out, "\"tracebus.source_location\":");
    size_t size = strlen(source->file);
    char *at = put_json(output_room(out, escape_room(size) + FIXED_ROOM), source->file, size);
    output_commit(out, put_text(put_u64(put_text(at - 1, ":"), source->line), "\""));
}

/* Each argument of a counter would become a track, so it has its level alone. */
static void write_arguments(struct output *out, const struct figure *figure)
{
    size_t count = 0;
    if (figure->level) {
        next_argument(out, &count);
        write_argument(out, figure->level);
    }
    for (size_t i = 0; !figure->level && i < figure->argument_count; i++) {
        next_argument(out, &count);
        write_argument(out, &figure->arguments[i]);
    }
    if (figure->source) {
        next_argument(out, &count);
        write_source(out, figure->source);
    }
    if (count)
        output_char(out, '}');
}

/* It binds to the instant that was just written. */
static void write_arrow(struct chrome *chrome, const struct figure *figure)
{
    static const char phases[] = {[FLOW_FIRST] = 's', [FLOW_MIDDLE] = 't', [FLOW_LAST] = 'f'};
    char *at = open_event(chrome, figure, phases[figure->role]);
    at = put_u64(put_text(at, ",\"cat\":\"flow\",\"bp\":\"e\",\"id\":"), figure->flow);
    output_commit(chrome->viewer.out, put_text(at, "}"));
}

static void draw(struct viewer *viewer, const struct figure *figure)
{
    static const char plain[] = {
        [FIGURE_BEGIN] = 'B', [FIGURE_END] = 'E', [FIGURE_INSTANT] = 'i', [FIGURE_COUNTER] = 'C'};
    static const char async[] = {[FIGURE_BEGIN] = 'b', [FIGURE_END] = 'e'};
    struct chrome *chrome = (struct chrome *)viewer;
    const struct viewer_track *track = figure->track;
    bool in_lane = track->type == TRACK_LANE;

    char *at = open_event(chrome, figure, (in_lane ? async : plain)[figure->type]);
    if (in_lane) {
        at = put_hex(put_text(at, ",\"cat\":\"span\",\"id2\":{\"local\":\"0x"), track->uuid);
        at = put_text(at, "\"}");
    } else if (figure->type == FIGURE_INSTANT) {
        at = track->tid ? put_text(at, ",\"s\":\"t\"") : put_text(at, ",\"s\":\"p\"");
    }
    output_commit(viewer->out, at);
    write_arguments(viewer->out, figure);
    output_char(viewer->out, '}');
    if (figure->role)
        write_arrow(chrome, figure);
}

void export_chrome(struct input *input, struct output *out, const struct export_choices *choices)
{
    struct chrome chrome = {
        .viewer = {.describe = describe, .draw = draw, .out = out, .browser_limit = 256 << 20}};
    int64_t from, to;
    input_window(input, &from, &to);
    if (to >= EXACT_LIMIT)
        chrome.origin = export_start(input) / SECOND * SECOND;

    /* The first event is there so that each of the others can start with a comma. */
    output_printf(out,
                  "{\"displayTimeUnit\":\"ns\",\"otherData\":{\"origin_seconds\":%lld},"
                  "\"traceEvents\":[\n{\"ph\":\"M\",\"name\":\"tracebus\",\"args\":{\"version\":"
                  "\"" TRACEBUS_VERSION "\"}}",
                  (long long)(chrome.origin / SECOND));
    viewer_run(&chrome.viewer, input);
    output_text(out, "\n]}\n");
}
