/*
 * One pass breaks down the whole tail, and a fair sample of the other instances. Each slow one is
 * diagnosed as it arrives, exactly as it would be alone, against the most typical instance so far.
 * Its causes are then added to the groups of like causes, and it is freed unless it is an example.
 * The sample gives the typical instances, the traits of the others, and the hits outside the tail.
 */
#include "libanalysis/explain/tail.h"

#include <math.h>

#include "libanalysis/explain/intervals.h"
#include "libanalysis/explain/second_pass.h"
#include "libanalysis/explain/tail_causes.h"

enum {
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
    ARRAY(struct arrival) waiting;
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

static void explain_arrival(struct tail_run *run, struct tail_builder *builder,
                            struct arrival arrival)
{
    struct tail *tail = builder->tail;
    bool in_tail = arrival.rank != SIZE_MAX;
    struct explanation explanation = explanation_of(arrival.breakdown, builder->typical);
    if (arrival.rank < tail->worst.count)
        tails_keep(run->tails, &tail->worst.items[arrival.rank], &explanation);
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
                               .excess = time_min(left, link->time - link->typical)};
        tail_causes_add(run->tails, tail, &diagnosis.causes[i], &explanation, hit);
        left -= hit.excess;
    }
    tails_release(run->tails, arrival.breakdown);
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
    tails_hold(run->tails, breakdown);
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
        tails_release(run->tails, builder->typical);
        builder->typical = breakdown;
    } else {
        tails_release(run->tails, breakdown);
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

/* How many of the slowest are in the trace. Below those, --keep-slow has stored only samples. */
static size_t count_stored_slowest(const struct population *population)
{
    const struct distribution *durations = &population->durations;
    const instance_list *slowest = &population->ranking.slowest;
    if (population->stored == durations->count)
        return slowest->count;
    size_t count = 1;
    for (; count < slowest->count; count++) {
        int64_t duration = slowest->items[count].duration;
        int64_t clearly_longer = duration + time_min(duration / 50, INT64_MAX - duration);
        if (durations->count - distribution_count_to(durations, clearly_longer) > count)
            break;
    }
    return count;
}

double tails_stored_fraction(const struct selection *selection)
{
    double least = 1;
    for (size_t i = 0; i < selection->populations.count; i++) {
        const struct population *population = selection->populations.items[i];
        uint64_t total = population->durations.count;
        if (population->stored > 0 && population->stored < total)
            least = fmin(least, (double)count_stored_slowest(population) / (double)total);
    }
    return least;
}

static void choose_tail(struct tail_run *run, struct tail_builder *builder,
                        const struct tail_request *request)
{
    struct tail *tail = builder->tail;
    const struct distribution *durations = &tail->population->durations;
    const instance_list *slowest = &tail->population->ranking.slowest;
    uint64_t wanted = (uint64_t)fmax(1, ceil((double)durations->count * request->fraction - 1e-6));
    size_t stored = count_stored_slowest(tail->population);
    for (; tail->count < wanted && tail->count < stored; tail->count++) {
        const struct instance *instance = &slowest->items[tail->count];
        add_member(run, builder, instance, tail->count);
        tail->threshold = instance->duration;
        tail->excess += time_max(0, instance->duration - tail->median);
    }
    tail->cut = tail->count == slowest->count && wanted > tail->count &&
                tail->population->stored > tail->count;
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
    for (size_t i = 0; i < population->sample.count; i++)
        if (!is_in_tail(tail, &population->sample.items[i]))
            add_member(run, builder, &population->sample.items[i], SIZE_MAX);

    const struct instance *nearest = population_typical(population, &(struct instance){0});
    builder->low = time_min(nearest->duration,
                            distribution_percentile(&population->durations, 50 - MIDDLE_PERCENT));
    builder->high = time_max(nearest->duration,
                             distribution_percentile(&population->durations, 50 + MIDDLE_PERCENT));
}

static void finish_tail(struct tail_run *run, struct tail_builder *builder)
{
    struct tail *tail = builder->tail;
    explain_waiting(run, builder);
    tail_causes_finish(run->tails, tail);
    builder->traits.sampled_in_runs = tail->population->stored < tail->population->durations.count;
    tail->telling =
        traits_telling(&builder->traits, tail->population->durations.count, tail->causes.count > 0);
    breakdown_divide(tail->mean, tail->count);
    breakdown_divide(tail->middle, builder->middle_count);

    tails_release(run->tails, builder->typical);
    trait_counts_free(&builder->traits);
    free(builder->waiting.items);
}

int tails_make(struct tails *tails, struct intern_pool *pool, const struct input_config *config,
               const struct selection *selection, const struct tail_request *request)
{
    *tails = (struct tails){0};
    for (size_t i = 0; i < selection->populations.count; i++) {
        const struct population *population = selection->populations.items[i];
        if (!population->is_ranked || population->ranking.slowest.count == 0)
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

    int error = second_pass_run(pool, config, selection,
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
            tail_cause_free(tails, tail->causes.items[k]);
        for (size_t k = 0; k < tail->worst.count; k++)
            tails_keep(tails, &tail->worst.items[k], &(struct explanation){0});
        breakdown_free(tail->mean);
        breakdown_free(tail->middle);
        free(tail->causes.items);
        free(tail->telling.items);
        free(tail->worst.items);
    }
    free(tails->all.items);
    map_free(&tails->breakdowns);
}
