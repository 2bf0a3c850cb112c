/* Turns spans and events into rows. */
#include <math.h>

#include "libanalysis/coverage.h"
#include "libanalysis/omitted.h"
#include "libanalysis/slices.h"
#include "tools/stats/stats.h"
#include "tools/values.h"

/* Group keys that are no hash. */
enum {
    GROUP_NONE,
    GROUP_OTHERS
};

enum {
    RECURSION_REACH = 256 /* outer levels that are searched for one of the same group */
};

struct name_cache {
    struct row_tally *ungrouped[ROW_KINDS];
    uint64_t hash;
};

struct collector {
    struct stats *stats;
    const struct input *input; /* NULL in the slices of other collectors */
    struct run *run;
    enum side side;
    enum grouping grouping;
    ARRAY(struct name_cache) names; /* by site */
    ARRAY(struct map) calls;        /* by slot, then by tally: the coverage of backdated calls */
    ARRAY(uint8_t) field_places;    /* by site: 0 if not looked up, else the field's index + 1 */
    struct map labels; /* by the hash of a process's or thread's label: its first row */
    char apart[128];   /* from the next one, which another core writes to */
};

/* What a row is for, beside its name: a thread, its process, a value, or nothing. */
struct group {
    uint64_t key;
    const struct tbus_thread *thread;
    const struct tbus_field_value *value;
};

static char *spell_json(const char *text)
{
    struct tbus_field_value value = {.type = TBUS_TYPE_STR, .data = text, .size = strlen(text)};
    return spell_value(&value, put_json_value);
}

/* Ids differ from run to run, so a comparison goes by names alone. */
static char *spell_thread(const struct collector *collector, const struct tbus_thread *thread)
{
    const struct tbus_process *process = thread->process;
    if (collector->grouping == BY_HOST)
        return xstrdup(process->host);
    if (collector->grouping == BY_PROCESS)
        return collector->stats->compares ? xstrdup(process->name)
                                          : xasprintf("%s %u", process->name, process->pid);
    return collector->stats->compares
               ? xasprintf("%s/%s", process->name, thread->name)
               : xasprintf("%s %u/%s %u", process->name, process->pid, thread->name, thread->tid);
}

/* Pids repeat, so a label that another group has already gets the id as well. */
static void identify(struct collector *collector, struct row *row, const struct tbus_thread *thread)
{
    row->process = process_id_text(thread->process);
    if (collector->grouping == BY_THREAD)
        row->thread = thread_id_text(thread);
    uint64_t hash = hash_text(row->group, 0);
    const struct row *first = map_get(&collector->labels, hash, 0);
    if (!first) {
        map_put(&collector->labels, hash, 0, row);
    } else if (strcmp(first->process.text, row->process.text) != 0 ||
               strcmp(first->thread.text, row->thread.text) != 0) {
        char *label = row->group;
        row->group =
            xasprintf("%s (%s)", label, *row->thread.text ? row->thread.text : row->process.text);
        free(label);
    }
}

static void label_row(struct collector *collector, struct row *row, const struct group *group)
{
    if (group->key == GROUP_NONE) {
        row->group = xstrdup("(none)");
        row->group_json = xstrdup("null");
    } else if (group->value) {
        const struct tbus_field_value *value = group->value;
        bool plain = value->type == TBUS_TYPE_STR && value->size > 0 && !value->cut &&
                     !memchr(value->data, '\0', value->size);
        row->group = plain ? xasprintf("%.*s", (int)value->size, value->data)
                           : spell_value(value, put_text_value);
        row->group_json = spell_value(value, put_json_value);
    } else {
        row->group = group->thread ? spell_thread(collector, group->thread) : xstrdup("(others)");
        if (group->thread && stats_has_id(collector->stats, BY_PROCESS))
            identify(collector, row, group->thread);
        row->group_json = spell_json(row->group);
    }
}

/* `file` tells two static functions of one name apart, and is empty for other names. */
struct row_name {
    const char *name, *file;
    uint64_t hash;
};

/* Two runs may have been built in different folders. */
static uint64_t hash_name(const struct stats *stats, const char *name, const char *file)
{
    return hash_text(stats->compares ? basename(file) : file, hash_text(name, 0));
}

static struct row_tally *tally_named(struct collector *collector, const struct row_name *name,
                                     enum row_kind kind, struct group group)
{
    struct stats *stats = collector->stats;
    struct row *row = map_get(&stats->index, name->hash + kind, group.key);
    if (!row && group.key > GROUP_OTHERS && stats->rows.count >= STATS_MAX_GROUPED_ROWS) {
        stats->too_many_groups = true;
        return tally_named(collector, name, kind, (struct group){GROUP_OTHERS});
    }
    if (!row) {
        row = *array_push(&stats->rows) = xcalloc(1, sizeof *row);
        row->kind = kind;
        row->name = xstrdup(name->name);
        row->file = xstrdup(name->file);
        if (stats->by)
            label_row(collector, row, &group);
        map_put(&stats->index, name->hash + kind, group.key, row);
    }
    struct row_tally **tally = &row->tally[collector->side];
    if (!*tally) {
        *tally = xcalloc(1, sizeof **tally);
        (*tally)->run = collector->run;
        if (stats->counts_bounds)
            (*tally)->bounded = xcalloc(PROMETHEUS_BOUNDS + 1, sizeof(uint64_t));
    }
    return *tally;
}

static struct row_tally *find_tally(struct collector *collector, const struct timeline_site *site,
                                    enum row_kind kind, struct group group)
{
    const char *file = site->names_function && site->info.file ? site->info.file : "";
    struct name_cache *cache = array_at(&collector->names, site->index);
    if (!cache->hash)
        cache->hash = hash_name(collector->stats, site->info.name, file);
    return tally_named(collector, &(struct row_name){site->info.name, file, cache->hash}, kind,
                       group);
}

static uint64_t thread_key(const struct collector *collector, const struct tbus_thread *thread)
{
    if (collector->grouping == BY_HOST)
        return hash_text(thread->process->host, 0);
    if (collector->stats->compares)
        return hash_text(collector->grouping == BY_THREAD ? thread->name : "",
                         hash_text(thread->process->name, 0));
    uint64_t ids[] = {thread->process->id, collector->grouping == BY_THREAD ? thread->number : 0};
    return XXH3_64bits(ids, sizeof ids);
}

static uint64_t value_key(const struct tbus_field_value *value)
{
    if (tbus_type_is_text(value->type))
        return XXH3_64bits_withSeed(value->data, value->size, value->type * 2 + value->cut);
    bool as_unsigned = value->type == TBUS_TYPE_I64 && value->number.i64 >= 0;
    return XXH3_64bits_withSeed(&value->number, sizeof value->number,
                                as_unsigned ? TBUS_TYPE_U64 : value->type);
}

/* The tally for this event's value of the --by field, or NULL if it has none. */
static struct row_tally *tally_by_field(struct collector *collector,
                                        const struct timeline_site *row_site,
                                        const struct tbus_event *event, enum row_kind kind)
{
    if (!event)
        return NULL;
    const struct tbus_site_info *site = event->site;
    uint8_t *place = array_at(&collector->field_places, timeline_site(event)->index);
    if (!*place) {
        uint32_t i = 0;
        while (i < site->field_count && strcmp(site->fields[i].name, collector->stats->by) != 0)
            i++;
        *place = (uint8_t)(i + 1);
    }
    if (*place > site->field_count)
        return NULL;
    collector->stats->found_field = true;
    struct tbus_field_value value = tbus_event_field(event, *place - 1U);
    if (tbus_type_is_text(value.type) && !value.data && value.size == 0)
        value.data = "";
    return find_tally(collector, row_site, kind,
                      (struct group){value_key(&value), .value = &value});
}

static struct row_tally *tally_slowly(struct collector *collector, const struct timeline_site *site,
                                      enum row_kind kind, const struct tbus_thread *thread,
                                      const struct tbus_event *event)
{
    if (collector->grouping >= BY_HOST)
        return find_tally(collector, site, kind,
                          (struct group){thread_key(collector, thread), thread});
    struct row_tally *tally =
        collector->grouping == BY_FIELD ? tally_by_field(collector, site, event, kind) : NULL;
    if (!tally)
        tally = find_tally(collector, site, kind, (struct group){GROUP_NONE});
    if (collector->grouping == BY_NOTHING)
        collector->names.items[site->index].ungrouped[kind] = tally;
    return tally;
}

static inline struct row_tally *known_tally(const struct collector *collector,
                                            const struct timeline_site *site, enum row_kind kind)
{
    return site->index < collector->names.count
               ? collector->names.items[site->index].ungrouped[kind]
               : NULL;
}

static inline struct row_tally *tally_of(struct collector *collector,
                                         const struct timeline_site *site, enum row_kind kind,
                                         const struct tbus_thread *thread,
                                         const struct tbus_event *event)
{
    struct row_tally *known = known_tally(collector, site, kind);
    return known ? known : tally_slowly(collector, site, kind, thread, event);
}

static enum row_kind kind_of(enum span_type type)
{
    static const enum row_kind kinds[] = {[SPAN_NESTED] = ROW_SPAN,
                                          [SPAN_BACKDATED] = ROW_SPAN,
                                          [SPAN_ASYNC] = ROW_ASYNC,
                                          [SPAN_FLOW] = ROW_FLOW};
    return kinds[type];
}

static inline bool ignores(const struct collector *collector, enum row_kind kind)
{
    return collector->stats->ignored_kinds & 1U << kind;
}

/* The first of a span's events to have the field decides its group. */
static void look_for_field(void *context, struct span *span, const struct tbus_event *event)
{
    if (!span->user && !ignores(context, kind_of(span->type)))
        span->user = tally_by_field(context, span->site, event, kind_of(span->type));
}

static void count_flaw(struct run *run, unsigned flaws)
{
    if (flaws & SPAN_NO_BEGIN)
        run->without_begin++;
    else if (flaws & SPAN_NO_END)
        run->without_end++;
    else if (flaws & SPAN_CUT_BY_WINDOW)
        run->cut_by_window++;
    else
        run->doubtful++;
}

/* What a span has counted for its row, with the spans of that row within it. */
enum {
    COUNTED_TOTAL,
    COUNTED_ON_CPU,
    COUNTED_OFF_CPU,
    COUNTED_FIGURES
};

/* The nearest span round this one that goes into the same row, or NULL. */
static struct span *outer_level(const struct span *span)
{
    struct span *outer = span->recurs_in;
    for (int reach = 0; outer && reach < RECURSION_REACH; reach++, outer = outer->recurs_in)
        if (outer->user == span->user && (outer->site == span->site || !span->site->names_function))
            return outer;
    return NULL;
}

/* Calls with a minimum duration are backdated, so only their times show that they recurse. */
static void find_inner_calls(struct collector *collector, struct span *span,
                             const struct row_tally *tally)
{
    struct map *calls = array_at(&collector->calls, span->thread->slot);
    struct coverage *coverage = map_get(calls, (uintptr_t)tally, 0);
    if (!coverage)
        map_put(calls, (uintptr_t)tally, 0, coverage = xcalloc(1, sizeof *coverage));
    int64_t inner = coverage_add(coverage, span->start, span->end).within;
    int64_t *counted = span->user_numbers;
    counted[COUNTED_TOTAL] = inner;
    if (inner > 0 && span->off_cpu >= 0) {
        counted[COUNTED_OFF_CPU] = (int64_t)((__int128)span->off_cpu * inner / span->duration);
        counted[COUNTED_ON_CPU] = inner - counted[COUNTED_OFF_CPU];
    }
}

static void forget_calls(void *context, const struct timeline_thread *thread)
{
    struct map *calls = array_at(&((struct collector *)context)->calls, thread->slot);
    map_for_each (entry, calls) {
        coverage_free(entry->value);
        free(entry->value);
    }
    map_free(calls);
}

static inline void add_complete_span(struct row_tally *tally, struct span *span)
{
    int64_t *counted = span->user_numbers;
    if (span->duration >= tally->durations.max && is_new_max(tally, span->duration, span->start))
        tally->max_at = span->start;
    distribution_add(&tally->durations, span->duration);
    if (tally->bounded) {
        size_t place = 0;
        while (place < PROMETHEUS_BOUNDS && span->duration > prometheus_bounds[place])
            place++;
        tally->bounded[place]++;
    }
    add_time(&tally->self, span->self);
    tally->repeated += counted[COUNTED_TOTAL];
    counted[COUNTED_TOTAL] = span->duration;
    if (span->off_cpu >= 0) {
        tally->scheduled++;
        add_time(&tally->off_cpu, span->off_cpu - counted[COUNTED_OFF_CPU]);
        add_time(&tally->on_cpu, span->duration - span->off_cpu - counted[COUNTED_ON_CPU]);
        counted[COUNTED_OFF_CPU] = span->off_cpu;
        counted[COUNTED_ON_CPU] = span->duration - span->off_cpu;
    }
}

/* Another collector counts the span, but this one may have counted spans that recur within it. */
static void add_inner_levels(struct collector *collector, struct span *span)
{
    int64_t *inner = &span->user_numbers[COUNTED_TOTAL];
    if (span->flaws || *inner == 0)
        return;
    tally_of(collector, span->site, ROW_SPAN, &span->thread->info, NULL)->repeated += *inner;
    *inner = 0;
}

static inline void count_span(struct collector *collector, struct span *span,
                              const struct tbus_event *end)
{
    struct row_tally *tally =
        span->user ? span->user
                   : tally_of(collector, span->site, kind_of(span->type), &span->thread->info, end);
    if (span->flaws) {
        tally->incomplete++;
        collector->stats->needs_other_threads |= span->site->named;
        count_flaw(collector->run, span->flaws);
        return;
    }
    if (span->type == SPAN_BACKDATED && span->site->names_function)
        find_inner_calls(collector, span, tally);
    add_complete_span(tally, span);
}

static void add_span(void *context, struct span *span, const struct tbus_event *end)
{
    struct collector *collector = context;
    if (!collector->input)
        add_inner_levels(collector, span);
    else if (!ignores(collector, kind_of(span->type)) &&
             !span_is_only_steps(span, end, collector->input))
        count_span(collector, span, end);
    else
        return;
    struct span *outer = span->recurs_in ? outer_level(span) : NULL;
    for (int i = 0; outer && i < COUNTED_FIGURES; i++)
        outer->user_numbers[i] += span->user_numbers[i];
}

static void add_value(struct row_tally *tally, const struct tbus_event *event)
{
    enum tbus_type type = event->as.counter.type;
    union tbus_number number = event->as.counter.value;
    long double value = type == TBUS_TYPE_F64   ? (long double)number.f64
                        : type == TBUS_TYPE_I64 ? (long double)number.i64
                                                : (long double)number.u64;
    struct value_time at = {event->ts, event->thread->process->id + event->thread->tid};
    if (tally->events++ == 0 || !is_later(tally->last_at, at)) {
        tally->last = value;
        tally->last_at = at;
    }
    tally->floating |= type == TBUS_TYPE_F64;
    if (isnan(value))
        return;
    if (tally->values == 0 || value < tally->low)
        tally->low = value;
    if (tally->values == 0 || value > tally->high) {
        tally->high = value;
        tally->max_at = event->ts;
    }
    add_to_sum(tally, value);
    tally->values++;
}

static void add_omitted(struct collector *collector, const struct tbus_event *notice)
{
    struct omitted_sum sum;
    if (collector->grouping != BY_NOTHING ||
        !omitted_sum_read(&sum, notice, &input_config(collector->input)->filter))
        return;
    struct row_name name = {sum.name, "", hash_name(collector->stats, sum.name, "")};
    struct row_tally *tally =
        tally_named(collector, &name, kind_of(sum.type), (struct group){GROUP_NONE});
    if (is_new_max(tally, sum.durations.max, notice->ts))
        tally->max_at = notice->ts;
    tally->has_omitted = true;
    distribution_merge(&tally->durations, &sum.durations);
    for (uint64_t i = 0, before = 0; tally->bounded && i <= PROMETHEUS_BOUNDS; i++) {
        uint64_t count = distribution_count_to(
            &sum.durations, i < PROMETHEUS_BOUNDS ? prometheus_bounds[i] : INT64_MAX);
        tally->bounded[i] += count - before;
        before = count;
    }
    collector->run->omitted_spans += sum.durations.count;
    distribution_free(&sum.durations);
}

__attribute__((noinline)) static void add_any_event(struct collector *collector,
                                                    const struct tbus_event *event,
                                                    const struct span *inside)
{
    const struct timeline_site *site = timeline_site(event);
    bool is_mark = event->kind == TBUS_KIND_MARK || event->kind == TBUS_KIND_STACK;
    if (event->kind == TBUS_KIND_LOST &&
        (event->thread->tid != 0 || !collector->stats->ignores_shared_losses))
        loss_summary_add(&collector->run->losses, event);
    if (site->info.notice)
        add_omitted(collector, event);
    if (!site->counted)
        return;
    if (event->kind == TBUS_KIND_COUNTER && !ignores(collector, ROW_COUNTER))
        add_value(tally_of(collector, site, ROW_COUNTER, event->thread, event), event);
    else if (is_mark && !ignores(collector, ROW_MARK))
        tally_of(collector, site, ROW_MARK, event->thread, event)->events++;
    if (collector->grouping == BY_FIELD && span_extended_by(event, inside))
        look_for_field(collector, span_extended_by(event, inside), event);
}

static void add_event(void *context, const struct tbus_event *event, const struct span *inside)
{
    if (!((const struct collector *)context)->input)
        return;
    struct row_tally *marks = known_tally(context, timeline_site(event), ROW_MARK);
    if (marks)
        marks->events++;
    else
        add_any_event(context, event, inside);
}

static struct span_consumer start_collector(struct collector *collector, struct stats *stats,
                                            enum side side)
{
    *collector = (struct collector){
        .stats = stats, .run = &stats->runs[side], .side = side, .grouping = stats->grouping};
    struct span_consumer consumer = {collector,
                                     .closed = add_span,
                                     .event = add_event,
                                     .thread_ended = forget_calls,
                                     .spans_outlive_threads = true,
                                     .hears_all_notices = true};
    if (collector->grouping == BY_FIELD)
        consumer.opened = consumer.stepped = look_for_field;
    else
        stats->found_field = true;
    return consumer;
}

static void free_collector(struct collector *collector)
{
    free(collector->names.items);
    free(collector->calls.items);
    free(collector->field_places.items);
    map_free(&collector->labels);
}

void stats_collect(struct stats *stats, enum side side, struct input *input)
{
    struct collector collector;
    const struct span_consumer consumer = start_collector(&collector, stats, side);
    collector.input = input;
    spans_run(input, &consumer);
    free_collector(&collector);
}

static void enter_slice(void *context, const struct input *input, size_t slice)
{
    ((struct collector *)context)->input = input;
}

static void leave_slice(void *context)
{
    ((struct collector *)context)->input = NULL;
}

void stats_collect_in_slices(struct stats *shares, size_t count, struct input *input)
{
    struct collector collectors[MOST_SHARES];
    struct slice_consumer consumers[MOST_SHARES] = {0};
    for (size_t i = 0; i < count; i++)
        consumers[i] = (struct slice_consumer){
            start_collector(&collectors[i], &shares[i], SIDE_TRACE), enter_slice, leave_slice};
    slices_run(input, SLICES_FOR_SUMS, consumers, count);
    for (size_t i = 0; i < count; i++)
        free_collector(&collectors[i]);
}
