#include "libanalysis/explain/populations.h"

#include "common/compare.h"

enum {
    FEW_WAITING = 256,   /* candidacies, for which a thread takes the lock if it is free */
    MOST_WAITING = 16384 /* for which it waits */
};

bool instances_equal(const struct instance *a, const struct instance *b)
{
    return a->population == b->population && a->process == b->process && a->id == b->id &&
           a->thread_number == b->thread_number && a->start == b->start && a->end == b->end;
}

struct population_key {
    uint64_t sort, value;
};

static struct population_key key_of(const char *name, enum span_type type,
                                    const struct tbus_field_value *group)
{
    struct population_key key = {.sort = (uint64_t)(uintptr_t)name << 8 | type << 4};
    if (group) {
        key.sort |= group->type;
        key.value = tbus_type_is_text(group->type) ? (uintptr_t)group->data : group->number.u64;
    }
    return key;
}

static struct population *find_population(struct populations *all, const char *name,
                                          enum span_type type, const struct tbus_field_value *group)
{
    struct population_key key = key_of(name, type, group);
    struct population *population = map_get(&all->by_key, key.sort, key.value);
    if (population)
        return population;
    size_t most_ranked = all->query->most_ranked;
    if ((group && all->groups++ >= SELECTION_MAX_POPULATIONS) ||
        (all->query->ranks_each && !most_ranked && all->by_key.count == SELECTION_MAX_RANKINGS)) {
        all->too_many = true;
        return NULL;
    }
    population = xcalloc(1, sizeof *population);
    *population = (struct population){.name = name,
                                      .type = type,
                                      .has_group = group,
                                      .is_ranked = !most_ranked || all->by_key.count < most_ranked,
                                      .least_lot = INT64_MIN,
                                      .first.reported = INT64_MAX};
    if (group)
        population->group = *group;
    map_put(&all->by_key, key.sort, key.value, population);
    return *array_push(&all->selection->populations) = population;
}

struct population_tally *tallies_find(struct population_tallies *tallies, const char *name,
                                      enum span_type type, const struct tbus_field_value *group)
{
    struct population_key key = key_of(name, type, group);
    struct population_tally *tally = map_get(&tallies->by_key, key.sort, key.value);
    if (tally || tallies->too_many)
        return tally;
    pthread_mutex_lock(&tallies->all->lock);
    struct population *population = find_population(tallies->all, name, type, group);
    pthread_mutex_unlock(&tallies->all->lock);
    tallies->too_many = !population;
    if (!population)
        return NULL;
    tally = xcalloc(1, sizeof *tally);
    *tally = (struct population_tally){.population = population,
                                       .is_ranked = population->is_ranked,
                                       .first.reported = INT64_MAX,
                                       .least_lot = INT64_MIN};
    map_put(&tallies->by_key, key.sort, key.value, tally);
    return tally;
}

/* As good as random, but the same input gets the same answer. */
static uint64_t lot_of(const struct instance *instance)
{
    uint64_t lot = (uint64_t)instance->start + instance->id * 0xbf58476d1ce4e5b9U +
                   (((uint64_t)instance->pid << 32) + instance->tid) * 0x94d049bb133111ebU;
    for (int round = 0; round < 2; round++)
        lot = (lot ^ lot >> 32) * 0x9e3779b97f4a7c15U;
    return lot ^ lot >> 32;
}

static int lower_lot_first(const struct instance *a, const struct instance *b)
{
    int64_t left = (int64_t)lot_of(a), right = (int64_t)lot_of(b);
    return COMPARE(left, right);
}

/* Of spans that end together, the inner one is reported first. */
static int earlier_report_first(const void *a, const void *b)
{
    const struct instance *left = a, *right = b;
    if (left->reported != right->reported)
        return COMPARE(left->reported, right->reported);
    if (left->start != right->start)
        return COMPARE(right->start, left->start);
    return lower_lot_first(left, right);
}

static int slowest_first(const void *a, const void *b)
{
    const struct instance *left = a, *right = b;
    if (left->duration != right->duration)
        return COMPARE(right->duration, left->duration);
    return earlier_report_first(a, b);
}

static int highest_lot_first(const void *a, const void *b)
{
    int order = lower_lot_first(b, a);
    return order ? order : slowest_first(a, b);
}

typedef int instance_order(const void *a, const void *b);

/* Quickselect: keeps the first `most` in that order, and leaves the last of those at the end. */
static void keep_first(instance_list *list, size_t most, instance_order *order)
{
    if (list->count <= most)
        return;
    struct instance *items = list->items;
    ptrdiff_t low = 0, high = (ptrdiff_t)list->count - 1, last = (ptrdiff_t)most - 1;
    while (low < high) {
        const struct instance pivot =
            items[low + (ptrdiff_t)(lot_of(&items[low]) % (uint64_t)(high - low))];
        ptrdiff_t up = low, down = high;
        while (up <= down) {
            while (order(&items[up], &pivot) < 0)
                up++;
            while (order(&pivot, &items[down]) < 0)
                down--;
            if (up > down)
                break;
            const struct instance swapped = items[up];
            items[up++] = items[down];
            items[down--] = swapped;
        }
        low = last > down ? up : low;
        high = last < up ? down : high;
    }
    list->count = most;
}

/* Lets the list run over, since a heap would miss the cache. Returns the last if it has cut it. */
static const struct instance *offer(instance_list *list, size_t most, instance_order *order,
                                    const struct instance *instance)
{
    *array_push(list) = *instance;
    if (list->count <= most + most / 4)
        return NULL;
    keep_first(list, most, order);
    return &list->items[most - 1];
}

static void note_first(struct instance *first, const struct instance *instance)
{
    if (instance->reported <= first->reported && earlier_report_first(instance, first) < 0)
        *first = *instance;
}

static void add_to_sample(struct populations *all, struct population_tally *tally,
                          const struct instance *instance)
{
    struct population *population = tally->population;
    const struct instance *last =
        offer(&population->sample, all->query->sample, highest_lot_first, instance);
    tally->least_lot = population->least_lot = last ? (int64_t)lot_of(last) : population->least_lot;
}

/* One that began exactly at the query's moment outranks all that were merely running then. */
static void add_to_ranking(struct populations *all, struct population_tally *tally,
                           const struct instance *instance)
{
    const struct selection_query *query = all->query;
    struct ranking *ranking =
        query->ranks_each ? &tally->population->ranking : &all->selection->ranking;
    bool began_at = query->has_at && instance->start == query->at;
    if (began_at && !all->began_at)
        ranking->slowest.count = 0;
    all->began_at |= began_at;
    const struct instance *last =
        began_at == all->began_at
            ? offer(&ranking->slowest, query->slowest, slowest_first, instance)
            : NULL;
    tally->least_duration = ranking->least =
        last && !query->has_at ? last->duration : ranking->least;
}

/* The caller has the lock, unless the other threads are done. */
static void offer_waiting(struct population_tallies *tallies)
{
    for (size_t i = 0; i < tallies->waiting.count; i++) {
        const struct candidacy *waiting = &tallies->waiting.items[i];
        if (waiting->for_sample)
            add_to_sample(tallies->all, waiting->tally, &waiting->instance);
        if (waiting->for_ranking)
            add_to_ranking(tallies->all, waiting->tally, &waiting->instance);
    }
    tallies->waiting.count = 0;
}

/* Another thread may hold the lock for milliseconds, while it cuts a list. */
static void add_candidacy(struct population_tallies *tallies, const struct candidacy *candidacy)
{
    *array_push(&tallies->waiting) = *candidacy;
    pthread_mutex_t *lock = &tallies->all->lock;
    if (tallies->waiting.count == MOST_WAITING)
        pthread_mutex_lock(lock);
    else if (tallies->waiting.count % FEW_WAITING != 0 || pthread_mutex_trylock(lock) != 0)
        return;
    offer_waiting(tallies);
    pthread_mutex_unlock(lock);
}

void tallies_add(struct population_tallies *tallies, struct population_tally *tally,
                 const struct instance *instance, bool chosen)
{
    const struct selection_query *query = tallies->query;
    note_first(&tally->first, instance);
    tally->stored++;
    distribution_add(&tally->durations, instance->duration);
    chosen &= !query->has_at || (instance->start <= query->at && query->at <= instance->end);
    tally->chosen += chosen;
    if (!tally->is_ranked)
        return;
    bool for_sample = query->sample > 0 && (int64_t)lot_of(instance) >= tally->least_lot;
    bool for_ranking = chosen && query->slowest > 0 && instance->duration >= tally->least_duration;
    if (for_sample || for_ranking)
        add_candidacy(tallies, &(struct candidacy){tally, *instance, for_sample, for_ranking});
    if (chosen && query->each)
        query->each(query->context, instance);
    if (chosen && query->each_in_share)
        query->each_in_share(query->context, tallies->share, instance);
}

void tallies_add_incomplete(struct population_tallies *tallies, struct population_tally *tally,
                            const struct instance *instance, bool is_unfinished)
{
    struct population *population = tally->population;
    note_first(&tally->first, instance);
    pthread_mutex_lock(&tallies->all->lock);
    population->incomplete++;
    int longer = COMPARE(instance->duration, population->unfinished_duration);
    if (is_unfinished &&
        (longer > 0 || (longer == 0 && instance->start < population->unfinished_start))) {
        population->unfinished_start = instance->start;
        population->unfinished_duration = instance->duration;
    }
    pthread_mutex_unlock(&tallies->all->lock);
}

void tallies_finish(struct population_tallies *tallies)
{
    offer_waiting(tallies);
    free(tallies->waiting.items);
    map_for_each (entry, &tallies->by_key) {
        struct population_tally *tally = entry->value;
        struct population *population = tally->population;
        note_first(&population->first, &tally->first);
        population->stored += tally->stored;
        tallies->all->selection->chosen += tally->chosen;
        distribution_merge(&population->durations, &tally->durations);
        distribution_free(&tally->durations);
        free(tally);
    }
    map_free(&tallies->by_key);
}

static void put_in_order(instance_list *kept, instance_order *order)
{
    if (kept->count > 0)
        qsort(kept->items, kept->count, sizeof *kept->items, order);
}

static void finish_ranking(struct ranking *ranking, size_t most)
{
    keep_first(&ranking->slowest, most, slowest_first);
    put_in_order(&ranking->slowest, slowest_first);
}

static int earlier_population_first(const void *a, const void *b)
{
    const struct population *left = *(struct population *const *)a;
    const struct population *right = *(struct population *const *)b;
    int order = earlier_report_first(&left->first, &right->first);
    return order ? order : strcmp(left->name, right->name);
}

void populations_finish(struct populations *all)
{
    struct selection *selection = all->selection;
    finish_ranking(&selection->ranking, all->query->slowest);
    for (size_t i = 0; i < selection->populations.count; i++) {
        struct population *population = selection->populations.items[i];
        finish_ranking(&population->ranking, all->query->slowest);
        keep_first(&population->sample, all->query->sample, highest_lot_first);
        put_in_order(&population->sample, earlier_report_first);
    }
    if (selection->populations.count > 0)
        qsort(selection->populations.items, selection->populations.count,
              sizeof(struct population *), earlier_population_first);
    map_free(&all->by_key);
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
