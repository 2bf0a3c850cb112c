#include "libanalysis/explain/instances.h"

#include <errno.h>
#include <strings.h>

#include "common/glob.h"
#include "libanalysis/losses.h"
#include "libanalysis/omitted.h"

enum {
    SORTS = SPAN_FLOW + 1
};

struct name_state {
    const char *text; /* NULL until a span of it has been seen */
    bool wanted, is_pause;
    int64_t longest;
    struct population *ungrouped[SORTS];
};

/* What is gathered about an open instance, if the query looks at fields or ids. */
struct candidate {
    struct field_list own, nested;
    bool has_id;
};

struct selector {
    struct selection *selection;
    struct intern_pool *pool;
    const struct selection_query *query;
    const struct input *input;
    struct span_run *run;
    bool inspects, filters;
    ARRAY(struct name_state) names;
    struct map ungrouped; /* populations, by name and type */
    struct map groups;    /* populations, by name and type, and the value */
    bool began_at;        /* some instance began exactly at the moment that the query gives */
    int64_t reported;
    uint64_t random;
    int error;
};

bool is_pause_name(const char *name)
{
    return tbus_filter_allows("gc,*.gc,gc.*", name);
}

bool instances_equal(const struct instance *a, const struct instance *b)
{
    return a->population == b->population && a->process == b->process && a->id == b->id &&
           a->thread_number == b->thread_number && a->start == b->start && a->end == b->end;
}

/* `name` is the pool's. */
static bool is_wanted(const struct selection_query *query, const char *name)
{
    const char *const *only = query->only_names;
    if (!only)
        return strcmp(query->names, name) == 0 || tbus_filter_allows(query->names, name);
    while (*only && *only != name)
        only++;
    return *only;
}

static struct name_state *name_of(struct selector *selector, const struct timeline_site *site)
{
    struct name_state *name = array_at(&selector->names, site->name_index);
    if (!name->text) {
        name->text = intern_bytes(selector->pool, site->info.name, strlen(site->info.name));
        name->wanted = is_wanted(selector->query, name->text);
        name->is_pause = is_pause_name(name->text);
        selector->selection->names_functions |= site->names_function;
    }
    return name;
}

static bool has_id(const struct selection_query *query, const struct tbus_event *event)
{
    enum tbus_family family = tbus_kind_traits(event->kind)->family;
    return (family == TBUS_FAMILY_ASYNC || family == TBUS_FAMILY_FLOW) && event->as.id == query->id;
}

/* Tells the instances round an event of its fields and its id. */
static void tell_enclosing(const struct selector *selector, const struct span *inside,
                           const struct tbus_event *event)
{
    bool matches = event && has_id(selector->query, event);
    if (!event || (!matches && event->site->field_count == 0))
        return;
    for (; inside; inside = inside->parent) {
        struct candidate *candidate = inside->user;
        if (candidate) {
            field_list_add(&candidate->nested, event);
            candidate->has_id |= matches;
        }
    }
}

static void note_own_event(const struct selector *selector, struct span *span,
                           const struct tbus_event *event)
{
    if (!event)
        return;
    tell_enclosing(selector, spans_inside(selector->run, timeline_thread(event)), event);
    struct candidate *candidate = span->user;
    if (candidate) {
        field_list_add(&candidate->own, event);
        candidate->has_id |= has_id(selector->query, event);
    }
}

static void on_opened(void *context, struct span *span, const struct tbus_event *begin)
{
    struct selector *selector = context;
    if (span->type == SPAN_BACKDATED)
        selector->reported = begin->ts;
    if (!selector->inspects)
        return;
    span->user =
        name_of(selector, span->site)->wanted ? xcalloc(1, sizeof(struct candidate)) : NULL;
    note_own_event(selector, span, begin);
}

static void on_stepped(void *context, struct span *flow, const struct tbus_event *step)
{
    note_own_event(context, flow, step);
}

static const struct tbus_field_value *find_field(const struct candidate *candidate,
                                                 const char *name)
{
    const struct tbus_field_value *own = field_list_find(&candidate->own, name);
    return own ? own : field_list_find(&candidate->nested, name);
}

static bool has_trace_id(const struct candidate *candidate, const char *field, size_t offset,
                         const char *trace_id)
{
    const struct tbus_field_value *value = find_field(candidate, field);
    return trace_id && value && value->type == TBUS_TYPE_STR &&
           value->size >= offset + TRACE_ID_DIGITS &&
           strncasecmp(value->data + offset, trace_id, TRACE_ID_DIGITS) == 0;
}

static bool is_chosen(const struct selection_query *query, const struct candidate *candidate)
{
    if (!candidate)
        return true;
    for (size_t i = 0; i < query->conditions.count; i++) {
        condition_list one = {.items = &query->conditions.items[i], .count = 1};
        bool is_own = field_list_find(&candidate->own, one.items->name);
        if (!field_conditions_hold(&one, is_own ? &candidate->own : &candidate->nested))
            return false;
    }
    const struct tbus_field_value *id = field_list_find(&candidate->own, "id");
    return !query->has_id || candidate->has_id ||
           has_trace_id(candidate, "traceparent", strlen("00-"), query->trace_id) ||
           has_trace_id(candidate, "trace_id", 0, query->trace_id) ||
           (id && !tbus_type_is_text(id->type) && id->number.u64 == query->id);
}

static struct population *new_population(struct selector *selector, const char *name,
                                         enum span_type type)
{
    struct population *population = xcalloc(1, sizeof *population);
    population->name = name;
    population->type = type;
    *array_push(&selector->selection->populations) = population;
    return population;
}

static struct population *ungrouped_population(struct selector *selector, const char *name,
                                               enum span_type type)
{
    struct population *population = map_get(&selector->ungrouped, (uintptr_t)name, type);
    if (!population)
        map_put(&selector->ungrouped, (uintptr_t)name, type,
                population = new_population(selector, name, type));
    return population;
}

/* NULL if there are too many. */
static struct population *population_of(struct selector *selector, struct name_state *name,
                                        const struct span *span)
{
    enum span_type type = span->type == SPAN_BACKDATED ? SPAN_NESTED : span->type;
    const char *by = selector->query->by;
    const struct tbus_field_value *value = by && span->user ? find_field(span->user, by) : NULL;
    if (!value) {
        if (!name->ungrouped[type])
            name->ungrouped[type] = ungrouped_population(selector, name->text, type);
        return name->ungrouped[type];
    }
    selector->selection->by_seen = true;
    struct tbus_field_value group = *value;
    group.name = by;
    group.data = value->data ? intern_bytes(selector->pool, value->data, value->size) : NULL;
    uint64_t sort = (uint64_t)span->site->name_index << 16 | type << 8 | group.type;
    uint64_t key = tbus_type_is_text(group.type) ? (uintptr_t)group.data : group.number.u64;
    struct population *population = map_get(&selector->groups, sort, key);
    if (population || selector->groups.count == SELECTION_MAX_POPULATIONS)
        return population;
    population = new_population(selector, name->text, type);
    population->has_group = true;
    population->group = group;
    map_put(&selector->groups, sort, key, population);
    return population;
}

/* Reservoir sampling, from a fixed seed: the same input gets the same answer. */
static void sample(struct selector *selector, const struct instance *instance)
{
    struct population *population = instance->population;
    uint64_t seen = ++population->stored, size = selector->query->sample;
    selector->random = selector->random * 6364136223846793005U + 1442695040888963407U;
    uint64_t place =
        seen <= size ? seen - 1 : (uint64_t)((unsigned __int128)selector->random * seen >> 64);
    if (place < size)
        *array_at(&population->sample, place) = *instance;
}

static void rank(struct ranking *ranking, size_t most, const struct instance *instance)
{
    instance_list *slowest = &ranking->slowest;
    struct heap_entry entry = {.key = instance->duration, .tie = slowest->count};
    if (slowest->count < most) {
        *array_push(slowest) = *instance;
        heap_push(&ranking->shortest, entry);
    } else if (instance->duration > heap_top_key(&ranking->shortest)) {
        entry.tie = ranking->shortest.items[0].tie;
        slowest->items[entry.tie] = *instance;
        heap_replace_top(&ranking->shortest, entry);
    }
}

static bool is_at_moment(struct selector *selector, const struct span *span)
{
    int64_t at = selector->query->at;
    if (span->start == at && !selector->began_at) {
        struct ranking *ranking = &selector->selection->ranking;
        ranking->slowest.count = ranking->shortest.count = 0;
        selector->began_at = true;
    }
    return selector->began_at ? span->start == at : span->start <= at && at <= span->end;
}

static void note_incomplete(struct population *population, const struct span *span)
{
    population->incomplete++;
    if (span->flaws == SPAN_NO_END && !span->holds_loss &&
        span->duration > population->unfinished_duration) {
        population->unfinished_start = span->start;
        population->unfinished_duration = span->duration;
    }
}

static void consider(struct selector *selector, struct name_state *name, const struct span *span)
{
    const struct selection_query *query = selector->query;
    selector->selection->name_seen = true;
    if (selector->filters && !input_filter_passes(&query->where_begun, &span->thread->info))
        return;
    bool chosen = is_chosen(query, span->user);
    if ((!chosen && query->narrows) || selector->error)
        return;
    struct population *population = population_of(selector, name, span);
    if (!population ||
        (query->ranks_each && selector->selection->populations.count > SELECTION_MAX_RANKINGS)) {
        selector->error = -E2BIG;
        return;
    }
    if (span->flaws) {
        note_incomplete(population, span);
        return;
    }
    struct instance instance = {
        .population = population,
        .process = span->thread->info.process->id,
        .thread_number = span->thread->info.number,
        .type = span->type,
        .id = span->id,
        .start = span->start,
        .end = span->end,
        .duration = span->duration,
        .reported = span->type == SPAN_BACKDATED ? selector->reported : span->end,
    };
    distribution_add(&population->durations, span->duration);
    sample(selector, &instance);
    if (!chosen || (query->has_at && !is_at_moment(selector, span)))
        return;
    selector->selection->chosen++;
    rank(query->ranks_each ? &population->ranking : &selector->selection->ranking, query->slowest,
         &instance);
    if (query->each)
        query->each(query->context, &instance);
}

static void note_lateness(struct selector *selector, int64_t lateness)
{
    if (lateness > selector->selection->lateness)
        selector->selection->lateness = lateness;
}

static void on_closed(void *context, struct span *span, const struct tbus_event *end)
{
    struct selector *selector = context;
    struct name_state *name = name_of(selector, span->site);
    if (!span->flaws && span->duration > name->longest)
        name->longest = span->duration;
    if (name->is_pause && span->type == SPAN_BACKDATED)
        note_lateness(selector, selector->reported - span->start);
    if (selector->inspects)
        note_own_event(selector, span, end);
    if (name->wanted && !is_part_of_omitted_flow(span, selector->input))
        consider(selector, name, span);
    struct candidate *candidate = selector->inspects ? span->user : NULL;
    if (candidate) {
        field_list_free(&candidate->own);
        field_list_free(&candidate->nested);
        free(candidate);
        span->user = NULL;
    }
}

/* The instances that --keep-slow left out have no fields, so they count only where none is asked.
 */
static void add_omitted(struct selector *selector, const struct tbus_event *notice)
{
    const struct selection_query *query = selector->query;
    struct omitted_sum sum;
    if (query->by || (query->narrows && selector->inspects) ||
        !omitted_sum_read(&sum, notice, &query->where_begun))
        return;
    const char *name = intern_bytes(selector->pool, sum.name, strlen(sum.name));
    if (is_wanted(query, name))
        distribution_merge(&ungrouped_population(selector, name, sum.type)->durations,
                           &sum.durations);
    distribution_free(&sum.durations);
}

static void on_event(void *context, const struct tbus_event *event, const struct span *inside)
{
    struct selector *selector = context;
    if (event->site->notice)
        add_omitted(selector, event);
    else if (selector->inspects && event->kind == TBUS_KIND_MARK)
        tell_enclosing(selector, inside, event);
    if (!loses_events(event))
        return;
    if (event->as.lost.reason != TBUS_LOSS_OVERWRITTEN)
        note_lateness(selector, event->ts - event->as.lost.start);
    if (selector->query->lost)
        selector->query->lost(selector->query->context, event);
}

static int slowest_first(const void *a, const void *b)
{
    const struct instance *left = a, *right = b;
    if (left->duration != right->duration)
        return left->duration < right->duration ? 1 : -1;
    return (left->start > right->start) - (left->start < right->start);
}

static void finish_ranking(struct ranking *ranking)
{
    if (ranking->slowest.count > 0)
        qsort(ranking->slowest.items, ranking->slowest.count, sizeof(struct instance),
              slowest_first);
    free(ranking->shortest.items);
    ranking->shortest = (struct heap){0};
}

static int longest_first(const void *a, const void *b)
{
    int64_t left = ((const struct name_state *)a)->longest;
    int64_t right = ((const struct name_state *)b)->longest;
    return (left < right) - (left > right);
}

int selection_read(struct selection *selection, struct intern_pool *pool, struct input *input,
                   const struct selection_query *query)
{
    const struct input_filter *filter = &query->where_begun;
    struct selector selector = {
        .selection = selection,
        .pool = pool,
        .query = query,
        .input = input,
        .inspects = query->by || query->has_id || query->conditions.count > 0,
        .filters = filter->hosts || filter->pids.count > 0 || filter->tids.count > 0,
    };
    *selection = (struct selection){0};
    spans_run(input, &(struct span_consumer){.context = &selector,
                                             .opened = on_opened,
                                             .stepped = selector.inspects ? on_stepped : NULL,
                                             .closed = on_closed,
                                             .event = on_event,
                                             .spans_outlive_threads = true,
                                             .run = &selector.run});
    finish_ranking(&selection->ranking);
    for (size_t i = 0; i < selection->populations.count; i++)
        finish_ranking(&selection->populations.items[i]->ranking);
    if (selector.names.count > 0)
        qsort(selector.names.items, selector.names.count, sizeof(struct name_state), longest_first);
    for (size_t i = 0; i < selector.names.count && i < SELECTION_SUGGESTIONS; i++)
        if (selector.names.items[i].longest > 0)
            selection->longest_names[i] = selector.names.items[i].text;
    free(selector.names.items);
    map_free(&selector.groups);
    map_free(&selector.ungrouped);
    return selector.error;
}

const struct instance *population_typical(const struct population *population,
                                          const struct instance *slow)
{
    int64_t median = distribution_percentile(&population->durations, 50);
    const struct instance *nearest = NULL;
    for (size_t i = 0; i < population->sample.count; i++) {
        const struct instance *other = &population->sample.items[i];
        if (!instances_equal(other, slow) &&
            (!nearest || llabs(other->duration - median) < llabs(nearest->duration - median)))
            nearest = other;
    }
    return nearest;
}

void selection_free(struct selection *selection)
{
    for (size_t i = 0; i < selection->populations.count; i++) {
        struct population *population = selection->populations.items[i];
        distribution_free(&population->durations);
        free(population->sample.items);
        free(population->ranking.slowest.items);
        free(population);
    }
    free(selection->populations.items);
    free(selection->ranking.slowest.items);
}
