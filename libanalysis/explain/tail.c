/*
 * One pass breaks down the whole tail, and a fair sample of the other instances. Each slow one is
 * diagnosed as it arrives, exactly as it would be alone, against the most typical instance so far.
 * Its causes are then added to the groups of like causes, and it is freed unless it is an example.
 * The sample gives the typical instances, the traits of the others, and the hits outside the tail.
 */
#include "libanalysis/explain/tail.h"

#include <math.h>
#include <xxhash.h>

#include "libanalysis/explain/intervals.h"

enum {
    MOST_CAUSES = 1000,
    MOST_WAITING = 10000, /* slow instances, for the first typical one */
    MIDDLE_PERCENT = 10,  /* on either side of the median */
};

/* An instance that was broken down, and whether it is in the tail. */
struct arrival {
    struct breakdown *breakdown;
    size_t rank; /* in the tail, or SIZE_MAX */
};

struct tail_builder {
    struct tail *tail;
    struct breakdown *typical;
    int64_t low, high; /* the durations near the median */
    uint64_t middle_count, explained;
    double sample_weight;
    ARRAY(struct arrival) waiting;
    struct map causes; /* by signature */
    struct trait_counts traits;
};

struct member {
    struct tail_builder *builder;
    size_t rank;
};

struct tail_run {
    struct tails *tails;
    struct intern_pool *pool;
    instance_list instances;
    ARRAY(struct member) members; /* one for each of the instances */
};

static void hold(struct tails *tails, const struct breakdown *breakdown)
{
    uintptr_t key = (uintptr_t)breakdown, users = (uintptr_t)map_get(&tails->breakdowns, key, 0);
    if (breakdown)
        map_put(&tails->breakdowns, key, 0, (void *)(users + 1));
}

static void release(struct tails *tails, const struct breakdown *breakdown)
{
    uintptr_t key = (uintptr_t)breakdown, users = (uintptr_t)map_remove(&tails->breakdowns, key, 0);
    if (users > 1)
        map_put(&tails->breakdowns, key, 0, (void *)(users - 1));
    else
        breakdown_free((struct breakdown *)breakdown);
}

static void keep_explanation(struct tails *tails, struct explanation *place,
                             const struct explanation *explanation)
{
    hold(tails, explanation->slow);
    hold(tails, explanation->typical);
    release(tails, place->slow);
    release(tails, place->typical);
    *place = *explanation;
}

static bool is_for_cpu(const struct cause_link *link)
{
    return link->kind == PART_PREEMPTED || link->kind == PART_RUNNABLE;
}

/* The link that says what to change: the last, if it names something, and otherwise the first. */
static size_t root_link(const struct cause *cause)
{
    const struct cause_link *last = cause_last_link(cause);
    bool names = last->function || last->span || last->name || is_for_cpu(last) ||
                 last->kind >= PART_THROTTLED;
    return names && cause->count == 0 ? cause->link_count - 1 : 0;
}

/* Equal for causes that one change would remove, whether they struck directly or through a wait. */
static uint64_t signature_of(const struct cause *cause)
{
    const struct cause_link *link = &cause->links[root_link(cause)];
    bool anywhere = is_for_cpu(link) || link->kind >= PART_THROTTLED || link->kind == PART_QUEUED;
    uint64_t traits[] = {
        cause->count > 0,
        cause->doubt != DOUBT_NONE,
        is_for_cpu(link) ? PART_PREEMPTED : link->kind,
        anywhere ? 0 : (uintptr_t)link->span,
        (uintptr_t)link->name,
        (uintptr_t)link->function,
        link->kind == PART_BLOCKED && link->place ? link->place->wait + 1 : 0,
        link->kind == PART_QUEUED ? (uintptr_t)link->other->process_name : 0,
    };
    return XXH3_64bits(traits, sizeof traits);
}

/* Notes how another cause of a group differs from its example. */
static void note_variety(struct tail_cause *group, const struct cause *cause)
{
    const struct cause *example = &group->cause;
    size_t own = root_link(example), other = root_link(cause);
    group->chains_vary |=
        own != other || (own > 0 && example->links[0].kind != cause->links[0].kind);
    for (size_t i = 0; i <= own && i <= other; i++)
        group->places_vary |= example->links[own - i].thread->process_name !=
                              cause->links[other - i].thread->process_name;
}

static void add_hit(struct tail_run *run, struct tail_builder *builder, const struct cause *cause,
                    const struct explanation *explanation, struct tail_hit hit)
{
    uint64_t signature = signature_of(cause);
    struct tail_cause *group = map_get(&builder->causes, signature, 0);
    if (!group && builder->causes.count == MOST_CAUSES)
        return;
    if (!group) {
        group = *array_push(&builder->tail->causes) = xcalloc(1, sizeof *group);
        map_put(&builder->causes, signature, 0, group);
    }
    *array_push(&group->hits) = hit;
    if (!hit.in_tail)
        return;
    if (group->count++ > 0)
        note_variety(group, cause);
    group->excess += hit.excess;
    if (group->count == 1 || hit.excess > group->example_excess) {
        keep_explanation(run->tails, &group->example, explanation);
        group->cause = *cause;
        group->example_excess = hit.excess;
    }
}

static void explain_arrival(struct tail_run *run, struct tail_builder *builder,
                            struct arrival arrival)
{
    struct tail *tail = builder->tail;
    bool in_tail = arrival.rank != SIZE_MAX;
    struct explanation explanation = explanation_of(arrival.breakdown, builder->typical);
    if (arrival.rank < tail->worst.count)
        keep_explanation(run->tails, &tail->worst.items[arrival.rank], &explanation);
    tail->ordinary += in_tail && explanation.ordinary;

    builder->explained++;
    struct diagnosis diagnosis = {0};
    if (!explanation.ordinary)
        diagnose(&diagnosis, arrival.breakdown, true);
    int64_t duration = arrival.breakdown->instance.duration, left = duration - tail->median;
    for (size_t i = 0; i < diagnosis.cause_count && left > 0; i++) {
        const struct cause_link *link = diagnosis.causes[i].links;
        struct tail_hit hit = {.serial = builder->explained,
                               .in_tail = in_tail,
                               .duration = duration,
                               .excess = time_min(left, link->time - link->typical),
                               .weight = in_tail ? 1 : builder->sample_weight};
        add_hit(run, builder, &diagnosis.causes[i], &explanation, hit);
        left -= hit.excess;
    }
    release(run->tails, arrival.breakdown);
}

static void explain_waiting(struct tail_run *run, struct tail_builder *builder)
{
    for (size_t i = 0; i < builder->waiting.count; i++)
        explain_arrival(run, builder, builder->waiting.items[i]);
    builder->waiting.count = 0;
}

static int64_t distance_from_median(const struct tail *tail, const struct breakdown *breakdown)
{
    return llabs(breakdown->instance.duration - tail->median);
}

static void on_breakdown(void *context, size_t index, struct breakdown *breakdown)
{
    struct tail_run *run = context;
    struct tail_builder *builder = run->members.items[index].builder;
    struct tail *tail = builder->tail;
    struct arrival arrival = {breakdown, run->members.items[index].rank};
    int64_t duration = breakdown->instance.duration;
    bool in_tail = arrival.rank != SIZE_MAX;
    hold(run->tails, breakdown);
    traits_count(&builder->traits, run->pool, breakdown, in_tail);
    if (in_tail) {
        breakdown_add(tail->mean, breakdown);
        tail->with_losses += breakdown->lost > 0 || breakdown->unknown_losses > 0;
    }
    if (duration >= builder->low && duration <= builder->high) {
        breakdown_add(tail->middle, breakdown);
        builder->middle_count++;
    }
    if (in_tail || is_unusual(duration, tail->median)) {
        *array_push(&builder->waiting) = arrival;
    } else if (!builder->typical || distance_from_median(tail, breakdown) <
                                        distance_from_median(tail, builder->typical)) {
        release(run->tails, builder->typical);
        builder->typical = breakdown;
    } else {
        release(run->tails, breakdown);
    }
    if (builder->waiting.count >= MOST_WAITING || (builder->typical && builder->middle_count > 0))
        explain_waiting(run, builder);
}

static void add_member(struct tail_run *run, struct tail_builder *builder,
                       const struct instance *instance, size_t rank)
{
    *array_push(&run->instances) = *instance;
    *array_push(&run->members) = (struct member){builder, rank};
}

static void choose_tail(struct tail_run *run, struct tail_builder *builder,
                        const struct tail_request *request)
{
    struct tail *tail = builder->tail;
    const struct distribution *durations = &tail->population->durations;
    const instance_list *slowest = &tail->population->ranking.slowest;
    uint64_t wanted = (uint64_t)fmax(1, ceil((double)durations->count * request->fraction - 1e-6));
    /* If only slow requests were stored, the ranking goes on with typical ones. */
    int64_t least = distribution_percentile(durations, 100 * (1 - request->fraction));
    for (; tail->count < wanted && tail->count < slowest->count; tail->count++) {
        const struct instance *instance = &slowest->items[tail->count];
        if (tail->count > 0 && instance->duration < least - least / 50)
            break;
        add_member(run, builder, instance, tail->count);
        tail->threshold = instance->duration;
        tail->excess += time_max(0, instance->duration - tail->median);
    }
    tail->cut = tail->count == TAIL_MAX_INSTANCES && wanted > tail->count;
    if (request->worst > 0)
        (void)array_at(&tail->worst,
                       (request->worst < tail->count ? request->worst : tail->count) - 1);
    tail->mean = breakdown_new(slowest->items);
    tail->middle = breakdown_new(slowest->items);
}

static bool is_in_tail(const struct tail *tail, const struct instance *instance)
{
    const struct instance *slowest = tail->population->ranking.slowest.items;
    if (instance->duration != tail->threshold)
        return instance->duration > tail->threshold;
    for (size_t i = tail->count; i-- > 0 && slowest[i].duration == tail->threshold;)
        if (instances_equal(&slowest[i], instance))
            return true;
    return false;
}

static void choose_sample(struct tail_run *run, struct tail_builder *builder)
{
    const struct tail *tail = builder->tail;
    const struct population *population = tail->population;
    size_t first = run->instances.count;
    for (size_t i = 0; i < population->sample.count; i++)
        if (!is_in_tail(tail, &population->sample.items[i]))
            add_member(run, builder, &population->sample.items[i], SIZE_MAX);
    if (run->instances.count > first)
        builder->sample_weight =
            (double)(population->stored - tail->count) / (double)(run->instances.count - first);

    const struct instance *nearest = population_typical(population, &(struct instance){0});
    builder->low = time_min(nearest->duration,
                            distribution_percentile(&population->durations, 50 - MIDDLE_PERCENT));
    builder->high = time_max(nearest->duration,
                             distribution_percentile(&population->durations, 50 + MIDDLE_PERCENT));
}

/*
 * Without the cause, each hit would be shorter by its excess. The percentile falls by as many ranks
 * as there are hits that would then drop below it.
 */
static int64_t percentile_without(const struct tail *tail, const struct tail_cause *cause)
{
    const struct distribution *durations = &tail->population->durations;
    double total = (double)durations->count, rank = ceil(total * tail->percent / 100 - 1e-6);
    uint64_t possible = 0, impossible = (uint64_t)rank;
    while (possible + 1 < impossible) {
        uint64_t fall = possible + (impossible - possible) / 2;
        int64_t value =
            distribution_percentile(durations, 100 * (rank - (double)fall - 0.5) / total);
        double dropped = 0;
        for (size_t i = 0; i < cause->hits.count; i++) {
            const struct tail_hit *hit = &cause->hits.items[i];
            if (hit->duration > value - value / 100 && hit->duration - hit->excess <= value)
                dropped += hit->weight;
        }
        if ((double)fall <= dropped)
            possible = fall;
        else
            impossible = fall;
    }
    return distribution_percentile(durations, 100 * (rank - (double)possible - 0.5) / total);
}

static void free_cause(struct tails *tails, struct tail_cause *cause)
{
    release(tails, cause->example.slow);
    release(tails, cause->example.typical);
    free(cause->hits.items);
    free(cause);
}

/* Leaves `from` with a count of 0. */
static void merge(struct tail_cause *into, struct tail_cause *from)
{
    for (size_t i = 0; i < from->hits.count; i++)
        *array_push(&into->hits) = from->hits.items[i];
    note_variety(into, &from->cause);
    into->chains_vary |= from->chains_vary;
    into->places_vary |= from->places_vary;
    into->count += from->count;
    into->excess += from->excess;
    from->count = 0;
}

static bool lacks_evidence(const struct cause *cause)
{
    const struct cause_link *link = cause->links;
    return cause->link_count == 1 && !cause->count && !link->place && !link->function &&
           link->span && (link->kind == PART_BLOCKED || link->kind == PART_RUNNING);
}

/* A short wait or run may have no evidence. It joins the only cause of its span that has some. */
static void merge_without_evidence(struct tail *tail, struct tail_cause *vague)
{
    struct tail_cause *only = NULL;
    for (size_t i = 0; i < tail->causes.count; i++) {
        struct tail_cause *other = tail->causes.items[i];
        if (other == vague || other->count == 0 || other->cause.doubt != vague->cause.doubt ||
            other->cause.links[0].kind != vague->cause.links[0].kind ||
            other->cause.links[0].span != vague->cause.links[0].span)
            continue;
        if (only)
            return;
        only = other;
    }
    if (!only || only->count < vague->count)
        return;
    merge(only, vague);
}

static bool waits_for_cpu(const struct tail_cause *cause)
{
    return cause->count > 0 && is_for_cpu(&cause->cause.links[root_link(&cause->cause)]);
}

/* On a busy machine every task takes a turn. Only one that stands out is a cause of its own. */
static void merge_minor_rivals(struct tail *tail)
{
    int64_t whole = 0;
    for (size_t i = 0; i < tail->causes.count; i++)
        whole += waits_for_cpu(tail->causes.items[i]) ? tail->causes.items[i]->excess : 0;
    struct tail_cause *rest = NULL;
    for (size_t i = 0; i < tail->causes.count; i++) {
        struct tail_cause *cause = tail->causes.items[i];
        if (!waits_for_cpu(cause) ||
            (cause_last_link(&cause->cause)->name && cause->excess >= whole / 4))
            continue;
        if (!rest) {
            rest = cause;
            continue;
        }
        merge(rest, cause);
        rest->cause.links[rest->cause.link_count - 1].name = NULL;
    }
}

static int earlier_hit_first(const void *a, const void *b)
{
    uint64_t left = ((const struct tail_hit *)a)->serial,
             right = ((const struct tail_hit *)b)->serial;
    return (left > right) - (left < right);
}

/* Both causes of one instance may have come to the same group. */
static void join_hits(struct tail_cause *cause)
{
    struct tail_hit *hits = cause->hits.items;
    qsort(hits, cause->hits.count, sizeof *hits, earlier_hit_first);
    size_t kept = 0;
    for (size_t i = 0; i < cause->hits.count; i++) {
        struct tail_hit *last = kept > 0 ? &hits[kept - 1] : NULL;
        if (last && last->serial == hits[i].serial) {
            last->excess += hits[i].excess;
            cause->count -= hits[i].in_tail;
        } else {
            hits[kept++] = hits[i];
        }
    }
    cause->hits.count = kept;
}

static int largest_first(const void *a, const void *b)
{
    const struct tail_cause *left = *(struct tail_cause *const *)a;
    const struct tail_cause *right = *(struct tail_cause *const *)b;
    if (left->excess != right->excess)
        return left->excess < right->excess ? 1 : -1;
    int64_t first = left->example.slow->instance.start,
            second = right->example.slow->instance.start;
    return (first > second) - (first < second);
}

static void finish_tail(struct tail_run *run, struct tail_builder *builder)
{
    struct tail *tail = builder->tail;
    explain_waiting(run, builder);
    for (size_t i = 0; i < tail->causes.count; i++)
        if (tail->causes.items[i]->count > 0 && lacks_evidence(&tail->causes.items[i]->cause))
            merge_without_evidence(tail, tail->causes.items[i]);
    merge_minor_rivals(tail);
    size_t kept = 0;
    for (size_t i = 0; i < tail->causes.count; i++) {
        struct tail_cause *cause = tail->causes.items[i];
        if (cause->count == 0) {
            free_cause(run->tails, cause);
            continue;
        }
        join_hits(cause);
        cause->percentile_without = percentile_without(tail, cause);
        tail->causes.items[kept++] = cause;
    }
    tail->causes.count = kept;
    if (kept > 0)
        qsort(tail->causes.items, kept, sizeof(struct tail_cause *), largest_first);
    tail->telling = traits_telling(&builder->traits, tail->population->durations.count, kept > 0);
    breakdown_divide(tail->mean, tail->count);
    breakdown_divide(tail->middle, builder->middle_count);

    release(run->tails, builder->typical);
    trait_counts_free(&builder->traits);
    map_free(&builder->causes);
    free(builder->waiting.items);
}

int tails_make(struct tails *tails, struct intern_pool *pool, const struct input_config *config,
               const struct selection *selection, const struct tail_request *request)
{
    *tails = (struct tails){0};
    for (size_t i = 0; i < selection->populations.count; i++) {
        const struct population *population = selection->populations.items[i];
        if (population->ranking.slowest.count == 0)
            continue;
        double percent = fmax(99, 100 * (1 - request->fraction));
        *array_push(&tails->all) = (struct tail){
            .population = population,
            .median = distribution_percentile(&population->durations, 50),
            .percent = percent,
            .percentile = distribution_percentile(&population->durations, percent),
        };
    }
    struct tail_run run = {.tails = tails, .pool = pool};
    struct tail_builder *builders = xcalloc(tails->all.count + 1, sizeof *builders);
    for (size_t i = 0; i < tails->all.count; i++) {
        builders[i].tail = &tails->all.items[i];
        choose_tail(&run, &builders[i], request);
    }
    size_t first_typical = run.instances.count;
    for (size_t i = 0; i < tails->all.count; i++)
        choose_sample(&run, &builders[i]);

    int error = breakdowns_make(pool, config,
                                &(struct breakdown_request){.instances = run.instances.items,
                                                            .count = run.instances.count,
                                                            .first_typical = first_typical,
                                                            .lateness = selection->lateness,
                                                            .with_slices = request->with_slices,
                                                            .done = on_breakdown,
                                                            .context = &run});
    for (size_t i = 0; i < tails->all.count; i++)
        finish_tail(&run, &builders[i]);
    free(builders);
    free(run.instances.items);
    free(run.members.items);
    return error;
}

void tails_free(struct tails *tails)
{
    for (size_t i = 0; i < tails->all.count; i++) {
        struct tail *tail = &tails->all.items[i];
        for (size_t k = 0; k < tail->causes.count; k++)
            free_cause(tails, tail->causes.items[k]);
        for (size_t k = 0; k < tail->worst.count; k++)
            keep_explanation(tails, &tail->worst.items[k], &(struct explanation){0});
        breakdown_free(tail->mean);
        breakdown_free(tail->middle);
        free(tail->causes.items);
        free(tail->telling.items);
        free(tail->worst.items);
    }
    free(tails->all.items);
    map_free(&tails->breakdowns);
}
