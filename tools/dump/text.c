/*
 * dump --format text: columns for people. The output streams, so a column cannot know its widest
 * entry in advance: it widens when that comes, up to a limit.
 */
#include <inttypes.h>

#include "common/alloc.h"
#include "common/ticks.h"
#include "tools/dump/dump.h"
#include "tools/values.h"

enum {
    KIND_WIDTH = 11,
    WIDEST_COLUMN = 48,
    FRACTION_DIGITS = 9,
};

struct text_state {
    size_t time_width, names_width, ids_width, title_width;
    /* The time column for the current second, either side of the fraction's digits. */
    int64_t second;
    struct label before_fraction, after_fraction;
};

static const char *const process_styles[] = {STYLE_CYAN, STYLE_GREEN, STYLE_MAGENTA, STYLE_YELLOW,
                                             STYLE_BLUE};

static const char *kind_style(const struct tbus_event *event)
{
    switch (tbus_kind_traits(event->kind)->family) {
    case TBUS_FAMILY_NESTED:
    case TBUS_FAMILY_BACKDATED:
        return STYLE_GREEN;
    case TBUS_FAMILY_COUNTER:
        return STYLE_BLUE;
    case TBUS_FAMILY_ASYNC:
    case TBUS_FAMILY_FLOW:
        return STYLE_MAGENTA;
    case TBUS_FAMILY_SWITCH:
    case TBUS_FAMILY_TASK:
        return STYLE_DIM;
    case TBUS_FAMILY_LOSS:
        return STYLE_RED;
    case TBUS_FAMILY_MARK:
    case TBUS_FAMILY_STACK:
    case TBUS_FAMILY_NONE:
        break;
    }
    return event->site->notice || event->site->evidence ? STYLE_DIM : STYLE_YELLOW;
}

static void add_style(const struct dump *dump, struct label *label, const char *style)
{
    if (dump->out.colour)
        label_style(label, style);
}

static void widen(size_t *width, const struct label *label)
{
    if (label->columns > *width && label->columns <= WIDEST_COLUMN)
        *width = label->columns;
}

static void start(struct dump *dump)
{
    struct text_state *state = dump->state = xcalloc(1, sizeof *state);
    state->time_width = strlen(time_text(dump->totals->last, dump->totals->clock).text);
    state->names_width = 20;
    state->title_width = KIND_WIDTH + 18;
    state->second = -1;
}

static void finish(struct dump *dump)
{
    struct text_state *state = dump->state;
    label_free(&state->before_fraction);
    label_free(&state->after_fraction);
    free(state);
}

static void label_thread(struct dump *dump, const struct tbus_thread *thread,
                         struct thread_labels *labels)
{
    struct text_state *state = dump->state;
    const struct timeline_process *process = (const struct timeline_process *)thread->process;
    add_style(dump, &labels->names, process_styles[process->index % ARRAY_SIZE(process_styles)]);
    label_text_names(&labels->names, thread, dump->totals->clock);
    add_style(dump, &labels->names, STYLE_RESET STYLE_DIM);
    label_printf(&labels->ids, " %" PRIu32 "/%" PRIu32, process->info.pid, thread->tid);
    widen(&state->names_width, &labels->names);
    widen(&state->ids_width, &labels->ids);
}

static void label_site(struct dump *dump, const struct tbus_event *event,
                       struct site_labels *labels)
{
    struct text_state *state = dump->state;
    const struct tbus_site_info *site = event->site;
    add_style(dump, &labels->title, STYLE_RESET);
    add_style(dump, &labels->title, kind_style(event));
    label_printf(&labels->title, " %-*s ", KIND_WIDTH, kind_name(event->kind));
    add_style(dump, &labels->title, STYLE_RESET STYLE_BOLD);
    label_escape(&labels->title, put_visible, site->name);
    add_style(dump, &labels->title, STYLE_RESET);
    widen(&state->title_width, &labels->title);
    for (uint32_t i = 0; i < site->field_count; i++) {
        label_printf(&labels->keys[i], " ");
        add_style(dump, &labels->keys[i], STYLE_DIM);
        label_escape(&labels->keys[i], put_visible, site->fields[i].name);
        label_printf(&labels->keys[i], "=");
        add_style(dump, &labels->keys[i], STYLE_RESET);
    }
}

static inline char *put_column(char *at, const struct label *label, size_t width)
{
    at = put_label(at, label);
    memset(at, ' ', WIDEST_COLUMN);
    return at + (width > label->columns ? width - label->columns : 0);
}

static void label_second(struct dump *dump, int64_t ts)
{
    struct text_state *state = dump->state;
    struct number_text time = time_text(ts, dump->totals->clock);
    int whole = (int)strcspn(time.text, ".") + 1;
    int padding = (int)state->time_width - (int)strlen(time.text);
    label_free(&state->before_fraction);
    label_free(&state->after_fraction);
    label_printf(&state->before_fraction, "%*s%.*s", padding > 0 ? padding : 0, "", whole,
                 time.text);
    label_printf(&state->after_fraction, "%s  ", time.text + whole + FRACTION_DIGITS);
    state->second = ts / SECOND;
}

static char *put_time_column(struct dump *dump, char *at, int64_t ts)
{
    struct text_state *state = dump->state;
    if (ts < 0)
        return put_text(put_time(at, ts, dump->totals->clock), "  ");
    if (ts / SECOND != state->second)
        label_second(dump, ts);
    uint32_t fraction = (uint32_t)(ts % SECOND);
    at = put_label(at, &state->before_fraction);
    *at++ = (char)('0' + fraction / 100000000);
    return put_label(put_digits(at, fraction % 100000000, 8), &state->after_fraction);
}

static char *put_cpu_column(char *at, int32_t cpu)
{
    char *end = put_text(at, "        ");
    if (cpu < 0)
        return end;
    char *digits_end = put_text(put_u64(put_text(at, "  cpu"), (uint64_t)cpu), "  ") - 2;
    return digits_end > end ? digits_end : end;
}

static char *put_loss(const struct dump *dump, char *at, const struct tbus_event *event)
{
    uint64_t count = event->as.lost.count;
    at = count == TBUS_COUNT_UNKNOWN ? put_text(at, "an unknown number of") : put_count(at, count);
    at = put_text(at, count == 1 ? " event: " : " events: ");
    at = put_text(at, loss_description(event->as.lost.reason));
    return put_time(put_text(at, "; since "), event->as.lost.start, dump->totals->clock);
}

static char *put_operands(struct dump *dump, char *at, const struct tbus_event *event)
{
    switch (tbus_kind_traits(event->kind)->operands) {
    case TBUS_OPERANDS_PERIOD:
        at = put_duration(put_text(at, " dur="), event->as.span.duration);
        return put_time(put_text(at, " start="), event->as.span.start, dump->totals->clock);
    case TBUS_OPERANDS_VALUE: {
        struct tbus_field_value value = counter_value(event);
        return put_text_value(put_text(at, " value="), &value);
    }
    case TBUS_OPERANDS_ID:
        return put_u64(put_text(at, " id="), event->as.id);
    case TBUS_OPERANDS_PREEMPTED:
        return put_text(at, event->as.preempted ? " preempted=true" : " preempted=false");
    case TBUS_OPERANDS_FRAMES:
    case TBUS_OPERANDS_NONE:
        break;
    }
    return at;
}

static char *put_line(struct dump *dump, char *at, const struct line *line)
{
    const struct text_state *state = dump->state;
    const struct tbus_event *event = line->event;
    at = put_time_column(dump, at, event->ts);
    at = put_column(at, &line->thread->names, state->names_width);
    at = put_column(at, &line->thread->ids, state->ids_width);
    at = put_cpu_column(at, event->cpu);
    char *title_end = at + line->site->title.size;
    char *details = put_column(at, &line->site->title, state->title_width);
    if (event->kind == TBUS_KIND_LOST)
        return put_text(put_loss(dump, title_end, event), "\n");

    at = put_operands(dump, details, event);
    for (uint32_t i = 0; i < event->site->field_count; i++) {
        struct tbus_field_value value = tbus_event_field(event, i);
        at = put_text_value(put_label(at, &line->site->keys[i]), &value);
    }
    if (line->stack)
        at = put_text_stack(put_text(at, " at "), line->stack, " < ");
    return put_text(at == details ? title_end : at, "\n");
}

const struct dump_format dump_text = {
    .start = start,
    .label_thread = label_thread,
    .label_site = label_site,
    .put_line = put_line,
    .finish = finish,
};
