/* Perfetto's protobuf trace: one sequence of packets, with interned names and relative times. */
#include <xxhash.h>

#include "common/map.h"
#include "tools/export/formats.h"
#include "tools/export/perfetto_fields.h"
#include "tools/export/protobuf.h"
#include "tools/export/viewer.h"
#include "tools/stack_text.h"
#include "tools/values.h"

enum {
    SEQUENCE = 1,
    DELTA_CLOCK = PERFETTO_FIRST_PRIVATE_CLOCK,
    PACKET_ROOM = 256, /* for all but the text and the arguments */
    ARGUMENT_ROOM = 32,
    RECENT_BITS = 10,
    IDLE_TID = 0,
    USUAL_PRIORITY = 120, /* the true one is not recorded, and 0 would be drawn as real-time */
};

/* A short cut to an entry of `interned`. */
struct recent_iid {
    const void *key;
    uint32_t table;
    uint64_t iid;
};

struct perfetto {
    struct viewer viewer; /* first, so that its address converts */
    enum perfetto_clock clock;
    int64_t now;         /* on DELTA_CLOCK */
    struct map interned; /* (address or hash, table) to iid */
    struct recent_iid recent[1 << RECENT_BITS];
    ARRAY(uint64_t) frames;
};

static char *open_packet(struct perfetto *perfetto, size_t room)
{
    return pb_open(output_room(perfetto->viewer.out, PACKET_ROOM + room), TRACE_PACKET);
}

static void close_packet(struct perfetto *perfetto, char *packet, char *at)
{
    output_commit(perfetto->viewer.out,
                  pb_close(packet, pb_integer(at, PACKET_SEQUENCE_ID, SEQUENCE)));
}

static char *put_clock(char *at, uint32_t id, int64_t ts)
{
    char *clock = pb_open(at, SNAPSHOT_CLOCK);
    at = pb_integer(clock, SNAPSHOT_CLOCK_ID, id);
    at = pb_integer(at, SNAPSHOT_CLOCK_TIMESTAMP, (uint64_t)ts);
    if (id == DELTA_CLOCK)
        at = pb_integer(at, SNAPSHOT_CLOCK_IS_INCREMENTAL, true);
    return pb_close(clock, at);
}

static void start_sequence(struct perfetto *perfetto, int64_t wall)
{
    char *packet = open_packet(perfetto, 0);
    char *snapshot = pb_open(packet, PACKET_CLOCK_SNAPSHOT);
    char *at = put_clock(snapshot, DELTA_CLOCK, perfetto->now);
    /* Context switches can only be dated in BOOTTIME, so it stands for whatever our clock is. */
    at = put_clock(at, PERFETTO_BOOTTIME, perfetto->now);
    at = put_clock(at, PERFETTO_REALTIME, wall);
    if (perfetto->clock != PERFETTO_BOOTTIME && perfetto->clock != PERFETTO_REALTIME)
        at = put_clock(at, perfetto->clock, perfetto->now);
    at = pb_close(snapshot, pb_integer(at, SNAPSHOT_PRIMARY_CLOCK, perfetto->clock));

    at = pb_integer(at, PACKET_SEQUENCE_FLAGS, SEQUENCE_STATE_CLEARED);
    char *defaults = pb_open(at, PACKET_DEFAULTS);
    at = pb_close(defaults, pb_integer(defaults, DEFAULTS_TIMESTAMP_CLOCK_ID, DELTA_CLOCK));
    close_packet(perfetto, packet, at);
}

static uint64_t find_or_define(struct perfetto *perfetto, uint32_t table, const void *key,
                               const char *text, uint32_t line)
{
    uintptr_t iid = (uintptr_t)map_get(&perfetto->interned, (uintptr_t)key, table);
    if (iid)
        return iid;
    iid = perfetto->interned.count + 1;
    map_put(&perfetto->interned, (uintptr_t)key, table, (void *)iid);

    char *packet = open_packet(perfetto, pb_text_room(text));
    char *data = pb_open(packet, PACKET_INTERNED_DATA);
    char *entry = pb_open(data, table);
    char *at = pb_text(pb_integer(entry, ENTRY_IID, iid), ENTRY_TEXT, text);
    if (line)
        at = pb_integer(at, ENTRY_LINE, line);
    close_packet(perfetto, packet, pb_close(data, pb_close(entry, at)));
    return iid;
}

/* May write a packet, so call it before opening the one that uses the result. */
static inline uint64_t intern(struct perfetto *perfetto, uint32_t table, const void *key,
                              const char *text, uint32_t line)
{
    uint64_t hash = ((uintptr_t)key + table) * UINT64_C(0x9e3779b97f4a7c15);
    struct recent_iid *recent = &perfetto->recent[hash >> (64 - RECENT_BITS)];
    if (recent->key != key || recent->table != table)
        *recent = (struct recent_iid){key, table, find_or_define(perfetto, table, key, text, line)};
    return recent->iid;
}

static inline uint64_t intern_name(struct perfetto *perfetto, uint32_t table, const char *name)
{
    return intern(perfetto, table, name, name, 0);
}

static char *put_identity(char *at, const struct viewer_track *track, const char *name)
{
    char *body;
    if (track->type == TRACK_PROCESS) {
        body = pb_open(at, DESCRIPTOR_PROCESS);
        at = pb_integer(body, PROCESS_PID, track->pid);
        return pb_close(body, name ? pb_text(at, PROCESS_NAME, name) : at);
    }
    if (track->type == TRACK_THREAD) {
        body = pb_open(at, DESCRIPTOR_THREAD);
        at = pb_integer(pb_integer(body, THREAD_PID, track->pid), THREAD_TID, track->tid);
        return pb_close(body, name ? pb_text(at, THREAD_NAME, name) : at);
    }
    at = pb_text(pb_integer(at, DESCRIPTOR_PARENT_UUID, track->parent), DESCRIPTOR_NAME, name);
    if (track->type == TRACK_LANE)
        return at;
    body = pb_open(at, DESCRIPTOR_COUNTER);
    return pb_close(body, body);
}

static void describe(struct viewer *viewer, const struct viewer_track *track, const char *name)
{
    struct perfetto *perfetto = (struct perfetto *)viewer;
    char *packet = open_packet(perfetto, pb_text_room(name));
    char *descriptor = pb_open(packet, PACKET_TRACK_DESCRIPTOR);
    char *at = put_identity(pb_integer(descriptor, DESCRIPTOR_UUID, track->uuid), track, name);
    close_packet(perfetto, packet, pb_close(descriptor, at));
}

static char *put_value(char *at, const struct tbus_field_value *value)
{
    switch (value->type) {
    case TBUS_TYPE_I64:
        return pb_integer(at, ANNOTATION_INT, value->number.u64);
    case TBUS_TYPE_U64:
        if (value->number.u64 > INT64_MAX)
            break; /* Perfetto would show it as negative */
        return pb_integer(at, ANNOTATION_UINT, value->number.u64);
    case TBUS_TYPE_F64:
        return pb_fixed(at, ANNOTATION_DOUBLE, value->number.u64);
    case TBUS_TYPE_BOOL:
        return pb_integer(at, ANNOTATION_BOOL, value->number.u64 != 0);
    case TBUS_TYPE_PTR:
    case TBUS_TYPE_FUNCTION:
        return pb_integer(at, ANNOTATION_POINTER, value->number.u64);
    case TBUS_TYPE_STR:
    case TBUS_TYPE_BYTES:
        if (!value->data)
            return pb_integer(at, ANNOTATION_POINTER, 0);
    }
    char *text = pb_open(at, ANNOTATION_STRING);
    return pb_close(text, put_bare_value(text, value));
}

static char *put_level(char *at, const struct tbus_field_value *level)
{
    union tbus_number number = level->number;
    if (level->type == TBUS_TYPE_U64 && number.u64 > INT64_MAX)
        number.f64 = (double)level->number.u64;
    else if (level->type != TBUS_TYPE_F64)
        return pb_integer(at, EVENT_COUNTER_VALUE, number.u64);
    return pb_fixed(at, EVENT_DOUBLE_COUNTER_VALUE, number.u64);
}

/* A step forward is a few bytes; a step back has to name the absolute clock. */
static char *put_timestamp(struct perfetto *perfetto, char *at, int64_t ts)
{
    if (ts < perfetto->now) {
        at = pb_integer(at, PACKET_TIMESTAMP, (uint64_t)ts);
        return pb_integer(at, PACKET_TIMESTAMP_CLOCK_ID, perfetto->clock);
    }
    at = pb_integer(at, PACKET_TIMESTAMP, (uint64_t)ts - (uint64_t)perfetto->now);
    perfetto->now = ts;
    return at;
}

static void draw(struct viewer *viewer, const struct figure *figure)
{
    struct perfetto *perfetto = (struct perfetto *)viewer;
    uint64_t name = 0, place = 0, keys[MAX_ARGUMENTS];
    size_t room = 0, count = figure->argument_count;
    if (figure->type == FIGURE_BEGIN || figure->type == FIGURE_INSTANT)
        name = intern_name(perfetto, INTERNED_EVENT_NAME, figure->name);
    if (figure->source)
        place = intern(perfetto, INTERNED_SOURCE_LOCATION, figure->source, figure->source->file,
                       figure->source->line);
    for (size_t i = 0; i < count; i++) {
        keys[i] = intern_name(perfetto, INTERNED_ANNOTATION_NAME, figure->arguments[i].name);
        room += ARGUMENT_ROOM + value_room(&figure->arguments[i]);
    }

    char *packet = open_packet(perfetto, room);
    char *event = pb_open(put_timestamp(perfetto, packet, figure->ts), PACKET_TRACK_EVENT);
    char *at = pb_integer(event, EVENT_TYPE, figure->type);
    at = pb_integer(at, EVENT_TRACK_UUID, figure->track->uuid);
    if (name)
        at = pb_integer(at, EVENT_NAME_IID, name);
    if (place)
        at = pb_integer(at, EVENT_SOURCE_LOCATION_IID, place);
    if (figure->level)
        at = put_level(at, figure->level);
    if (figure->role)
        at = pb_fixed(at, figure->role == FLOW_LAST ? EVENT_TERMINATING_FLOW_ID : EVENT_FLOW_ID,
                      figure->flow);
    for (size_t i = 0; i < count; i++) {
        char *annotation = pb_open(at, EVENT_ANNOTATION);
        at = put_value(pb_integer(annotation, ANNOTATION_NAME_IID, keys[i]), &figure->arguments[i]);
        at = pb_close(annotation, at);
    }
    close_packet(perfetto, packet, pb_close(event, at));
}

/* The other side of every switch is the idle task, which Perfetto draws as a gap. */
static void switched(struct viewer *viewer, const struct cpu_switch *change)
{
    static const enum task_state states[] = {
        [CPU_ENTERED] = TASK_RUNNABLE,         [CPU_LEFT_BLOCKED] = TASK_SLEEPING,
        [CPU_LEFT_PREEMPTED] = TASK_PREEMPTED, [CPU_LEFT_WITH_INPUT] = TASK_RUNNABLE,
        [CPU_LEFT_EXITED] = TASK_DEAD,
    };
    struct perfetto *perfetto = (struct perfetto *)viewer;
    bool comes = change->type == CPU_ENTERED;
    char *packet = open_packet(perfetto, pb_text_room(change->thread_name));
    char *bundle = pb_open(packet, PACKET_FTRACE_EVENTS);
    char *event = pb_open(pb_integer(bundle, BUNDLE_CPU, change->cpu), BUNDLE_EVENT);
    char *at = pb_integer(event, FTRACE_TIMESTAMP, (uint64_t)change->ts);
    at = pb_integer(at, FTRACE_PID, comes ? IDLE_TID : change->tid);

    char *body = pb_open(at, FTRACE_SCHED_SWITCH);
    at = pb_text(body, comes ? SWITCH_NEXT_COMM : SWITCH_PREV_COMM, change->thread_name);
    at = pb_integer(at, SWITCH_PREV_PID, comes ? IDLE_TID : change->tid);
    at = pb_integer(at, SWITCH_PREV_STATE, states[change->type]);
    at = pb_integer(at, SWITCH_NEXT_PID, comes ? change->tid : IDLE_TID);
    at = pb_integer(at, comes ? SWITCH_NEXT_PRIO : SWITCH_PREV_PRIO, USUAL_PRIORITY);
    close_packet(perfetto, packet, pb_close(bundle, pb_close(event, pb_close(body, at))));
}

static void woke(struct viewer *viewer, const struct tbus_event *wakeup,
                 const struct viewer_track *woken, const struct viewer_track *waker)
{
    struct perfetto *perfetto = (struct perfetto *)viewer;
    char *packet = open_packet(perfetto, pb_text_room(wakeup->thread->name));
    char *bundle = pb_open(packet, PACKET_FTRACE_EVENTS);
    char *event = pb_open(pb_integer(bundle, BUNDLE_CPU, 0), BUNDLE_EVENT);
    char *at = pb_integer(event, FTRACE_TIMESTAMP, (uint64_t)wakeup->ts);
    char *body =
        pb_open(pb_integer(at, FTRACE_PID, waker ? waker->tid : IDLE_TID), FTRACE_SCHED_WAKING);
    at = pb_integer(pb_text(body, WAKING_COMM, wakeup->thread->name), WAKING_PID, woken->tid);
    at = pb_integer(at, WAKING_PRIO, USUAL_PRIORITY);
    close_packet(perfetto, packet, pb_close(bundle, pb_close(event, pb_close(body, at))));
}

/* Interns an entry that consists of numbers. `fields` has the field of each, or of all if it has
 * one. */
static uint64_t intern_numbers(struct perfetto *perfetto, uint32_t table, const uint32_t *fields,
                               size_t field_count, const uint64_t *numbers, size_t count)
{
    uint64_t hash = XXH3_64bits(numbers, count * sizeof *numbers);
    uintptr_t iid = (uintptr_t)map_get(&perfetto->interned, hash, table);
    if (iid)
        return iid;
    iid = perfetto->interned.count + 1;
    map_put(&perfetto->interned, hash, table, (void *)iid);

    char *packet = open_packet(perfetto, count * ARGUMENT_ROOM);
    char *data = pb_open(packet, PACKET_INTERNED_DATA);
    char *entry = pb_open(data, table);
    char *at = pb_integer(entry, ENTRY_IID, iid);
    for (size_t i = 0; i < count; i++)
        at = pb_integer(at, fields[i % field_count], numbers[i]);
    close_packet(perfetto, packet, pb_close(data, pb_close(entry, at)));
    return iid;
}

/* Perfetto tells frames apart by their addresses, so the name's iid stands in for one. */
static uint64_t intern_frame(struct perfetto *perfetto, const char *function, const char *module)
{
    static const uint32_t fields[] = {FRAME_FUNCTION_NAME_IID, FRAME_MAPPING_IID,
                                      FRAME_RELATIVE_PC};
    uint64_t path =
        intern_name(perfetto, INTERNED_MAPPING_PATH, module ? module + (*module == '/') : "none");
    uint64_t name = intern_name(perfetto, INTERNED_FUNCTION_NAME, function);
    uint64_t mapping =
        intern_numbers(perfetto, INTERNED_MAPPING, &(uint32_t){MAPPING_PATH_IID}, 1, &path, 1);
    return intern_numbers(perfetto, INTERNED_FRAME, fields, ARRAY_SIZE(fields),
                          (uint64_t[]){name, mapping, name}, ARRAY_SIZE(fields));
}

static void sampled(struct viewer *viewer, const struct tbus_event *sample,
                    const struct viewer_track *track, const struct stack *stack)
{
    struct perfetto *perfetto = (struct perfetto *)viewer;
    perfetto->frames.count = 0;
    if (stack->cut || stack->frames.count == 0)
        *array_push(&perfetto->frames) = intern_frame(perfetto, STACK_CUT_FRAME, NULL);
    for (size_t i = stack->frames.count; i-- > 0;)
        *array_push(&perfetto->frames) =
            intern_frame(perfetto, stack->frames.items[i].function, stack->frames.items[i].module);
    uint64_t callstack =
        intern_numbers(perfetto, INTERNED_CALLSTACK, &(uint32_t){CALLSTACK_FRAME_IID}, 1,
                       perfetto->frames.items, perfetto->frames.count);

    char *packet = open_packet(perfetto, 0);
    char *body = pb_open(put_timestamp(perfetto, packet, sample->ts), PACKET_PERF_SAMPLE);
    char *at = pb_integer(body, PERF_SAMPLE_CPU, sample->cpu > 0 ? (uint64_t)sample->cpu : 0);
    at = pb_integer(pb_integer(at, PERF_SAMPLE_PID, track->pid), PERF_SAMPLE_TID, track->tid);
    close_packet(perfetto, packet,
                 pb_close(body, pb_integer(at, PERF_SAMPLE_CALLSTACK_IID, callstack)));
}

void export_perfetto(struct input *input, struct output *out, const struct export_choices *choices)
{
    static const enum perfetto_clock clocks[] = {
        [TBUS_TIME_MONOTONIC] = PERFETTO_MONOTONIC,
        [TBUS_TIME_RAW] = PERFETTO_MONOTONIC_RAW,
        [TBUS_TIME_BOOT] = PERFETTO_BOOTTIME,
        [TBUS_TIME_REAL] = PERFETTO_REALTIME,
    };
    const struct tbus_reader *reader = input_reader(input);
    struct perfetto perfetto = {
        .viewer = {.describe = describe,
                   .draw = draw,
                   .switched = switched,
                   .woke = woke,
                   .sampled = sampled,
                   .out = out,
                   .browser_limit = 256 << 20},
        .clock = clocks[tbus_reader_totals(reader)->clock],
        .now = export_start(input),
    };
    start_sequence(&perfetto, timeline_to_wall(reader, perfetto.now));
    viewer_run(&perfetto.viewer, input);
    map_free(&perfetto.interned);
    free(perfetto.frames.items);
}
