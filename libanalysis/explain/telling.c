/*
 * A trait is telling if it is clearly more common among the slow instances than among the others.
 * The measure is the log-likelihood ratio of "two rates" against "one rate". Chance exceeds a ratio
 * of x less than once in e^x tries, so the bar rises with the number of traits that were tried.
 */
#include "libanalysis/explain/telling.h"

#include <math.h>
#include <xxhash.h>

#include "common/compare.h"
#include "libanalysis/explain/intervals.h"

enum {
    MOST_TRAITS = 300000, /* counted; a value that is first seen after that is rare */
    MOST_TELLING = 5,
    FEWEST_SLOW = 3, /* that have a telling trait */
    PERIOD_STEPS = 64,
    SAMPLE_RUN = 8, /* neighbours that --keep-slow stores together, which may well be alike */
};

#define FALSE_ALARM_RATE 0.01 /* at most; the bound is loose by a factor of about ten */
#define LEAST_LEAD 0.1        /* of the share among the slow over that among all */

struct counting {
    struct trait_counts *counts;
    struct intern_pool *pool;
    uint64_t serial;
    bool slow;
};

/* Most values, such as ids, occur once. Until one recurs, the map holds just this odd number. */
static void *sighting_of(const struct counting *counting)
{
    return (void *)(uintptr_t)(counting->serial << 2 | (uint64_t)counting->slow << 1 | 1);
}

static bool is_sighting(const void *value)
{
    return (uintptr_t)value & 1;
}

static void count(const struct counting *counting, uint64_t what, uint64_t value,
                  const struct trait *like)
{
    struct map *traits = &counting->counts->traits;
    struct trait *trait = map_get(traits, what, value);
    if (!trait && traits->count < MOST_TRAITS)
        map_put(traits, what, value, sighting_of(counting));
    if (!trait || trait == sighting_of(counting))
        return;
    if (is_sighting(trait)) {
        bool was_slow = (uintptr_t)trait & 2;
        map_put(traits, what, value, trait = xmemdup(like, sizeof *like));
        trait->slow = was_slow;
        trait->others = !was_slow;
        if (like->field.data)
            trait->field.data = intern_bytes(counting->pool, like->field.data, like->field.size);
    }
    if (trait->last_counted == counting->serial)
        return;
    trait->last_counted = counting->serial;
    trait->slow += counting->slow;
    trait->others += !counting->slow;
}

static void count_fields(const struct counting *counting, const struct shared_fields *fields)
{
    for (size_t i = 0; fields && i < fields->list.values.count; i++) {
        struct trait trait = {.type = TRAIT_FIELD, .field = fields->list.values.items[i]};
        struct tbus_field_value *field = &trait.field;
        uint64_t value = field->number.u64;
        if (tbus_type_is_text(field->type))
            value = field->data ? XXH3_64bits(field->data, field->size) : 0;
        field->name = intern_bytes(counting->pool, field->name, strlen(field->name));
        count(counting, (uintptr_t)field->name, value, &trait);
    }
}

static void count_thread(const struct counting *counting, const struct thread_ref *thread)
{
    count(counting, TRAIT_HOST, (uintptr_t)thread->host,
          &(struct trait){.type = TRAIT_HOST, .thread = thread});
    count(counting, TRAIT_PROCESS, thread->process,
          &(struct trait){.type = TRAIT_PROCESS, .thread = thread});
}

/* Only the instance's own path counts, and not what other threads did while it waited. */
static void count_path(const struct counting *counting, const struct part *part)
{
    count_fields(counting, part->fields);
    for (const struct part *child = part->first_child; child; child = child->next) {
        if (child->key.kind == PART_THREAD || child->key.kind == PART_QUEUED)
            count_thread(counting, child->key.thread);
        if (part_is_location(child))
            count_path(counting, child);
    }
}

void traits_count(struct trait_counts *counts, struct intern_pool *pool,
                  const struct breakdown *breakdown, bool slow)
{
    if (slow)
        *array_push(&counts->slow_starts) = breakdown->instance.start;
    else
        *array_push(&counts->other_starts) = breakdown->instance.start;
    struct counting counting = {
        .counts = counts,
        .pool = pool,
        .serial = counts->slow_starts.count + counts->other_starts.count,
        .slow = slow,
    };
    count_thread(&counting, breakdown->thread);
    count_path(&counting, breakdown->root);
}

static double log_likelihood(double hits, double tries)
{
    double misses = tries - hits;
    return (hits > 0 ? hits * log(hits / tries) : 0) +
           (misses > 0 ? misses * log(misses / tries) : 0);
}

/* Fills in the shares and the evidence. Returns whether the trait is telling. */
static bool weigh(struct trait *trait, const struct trait_counts *counts, uint64_t total,
                  double tries)
{
    double slow = (double)counts->slow_starts.count, others = (double)counts->other_starts.count;
    double hits = (double)trait->slow, other_hits = (double)trait->others;
    trait->slow_share = hits / slow;
    trait->share = (hits + other_hits / others * ((double)total - slow)) / (double)total;
    if (counts->sampled_in_runs) {
        others /= SAMPLE_RUN;
        other_hits /= SAMPLE_RUN;
    }
    trait->evidence = log_likelihood(hits, slow) + log_likelihood(other_hits, others) -
                      log_likelihood(hits + other_hits, slow + others);
    return trait->slow >= FEWEST_SLOW && trait->slow_share - trait->share >= LEAST_LEAD &&
           trait->evidence >= log(tries / FALSE_ALARM_RATE);
}

/* The run of equal steps of time that is most telling. Its evidence is 0 if none is. */
static struct trait find_period(const struct trait_counts *counts, uint64_t total)
{
    int64_t first = INT64_MAX, last = INT64_MIN;
    const int64_t *starts[2] = {counts->slow_starts.items, counts->other_starts.items};
    size_t sizes[2] = {counts->slow_starts.count, counts->other_starts.count};
    for (int side = 0; side < 2; side++) {
        for (size_t i = 0; i < sizes[side]; i++) {
            first = time_min(first, starts[side][i]);
            last = time_max(last, starts[side][i]);
        }
    }
    int64_t step = (last - first) / PERIOD_STEPS + 1;
    uint64_t in_step[2][PERIOD_STEPS] = {0};
    for (int side = 0; side < 2; side++)
        for (size_t i = 0; i < sizes[side]; i++)
            in_step[side][(starts[side][i] - first) / step]++;

    struct trait best = {0};
    for (int from = 0; from < PERIOD_STEPS; from++) {
        struct trait period = {.type = TRAIT_PERIOD, .from = first + from * step};
        for (int to = from; to < PERIOD_STEPS; to++) {
            period.to = first + (to + 1) * step;
            period.slow += in_step[0][to];
            period.others += in_step[1][to];
            if (weigh(&period, counts, total, PERIOD_STEPS * PERIOD_STEPS) &&
                period.slow_share >= 2 * period.share && period.evidence > best.evidence)
                best = period;
        }
    }
    return best;
}

static int compare_fields(const struct tbus_field_value *left, const struct tbus_field_value *right)
{
    int order = strcmp(left->name, right->name);
    if (order)
        return order;
    if (!left->data != !right->data)
        return left->data ? -1 : 1;
    if (!left->data)
        return COMPARE(left->number.u64, right->number.u64);
    order = memcmp(left->data, right->data, left->size < right->size ? left->size : right->size);
    return order ? order : COMPARE(left->size, right->size);
}

/* It must decide every tie, because the traits come in an order that depends on addresses. */
static int clearest_first(const void *a, const void *b)
{
    const struct trait *left = a, *right = b;
    if (left->evidence != right->evidence)
        return left->evidence < right->evidence ? 1 : -1;
    if (left->type != right->type)
        return COMPARE(left->type, right->type);
    if (left->type == TRAIT_FIELD)
        return compare_fields(&left->field, &right->field);
    int by_host = strcmp(left->thread->host, right->thread->host);
    return by_host ? by_host : COMPARE(left->thread->process, right->thread->process);
}

trait_list traits_telling(const struct trait_counts *counts, uint64_t total, bool with_period)
{
    trait_list telling = {0};
    if (counts->slow_starts.count == 0 || counts->other_starts.count == 0)
        return telling;
    /* A value that is too rare to be telling in any case, such as a serial number, is no try. */
    double tries = 0;
    map_for_each (entry, &counts->traits) {
        const struct trait *trait = entry->value;
        tries += !is_sighting(trait) && trait->slow + trait->others >= FEWEST_SLOW;
    }
    map_for_each (entry, &counts->traits) {
        if (is_sighting(entry->value))
            continue;
        struct trait trait = *(const struct trait *)entry->value;
        if (weigh(&trait, counts, total, tries))
            *array_push(&telling) = trait;
    }
    with_period &= !counts->sampled_in_runs;
    struct trait period = with_period ? find_period(counts, total) : (struct trait){0};
    if (period.evidence > 0)
        *array_push(&telling) = period;
    if (telling.count > 0)
        qsort(telling.items, telling.count, sizeof *telling.items, clearest_first);
    telling.count = telling.count < MOST_TELLING ? telling.count : MOST_TELLING;
    return telling;
}

void trait_counts_free(struct trait_counts *counts)
{
    map_for_each (entry, &counts->traits)
        if (!is_sighting(entry->value))
            free(entry->value);
    map_free(&counts->traits);
    free(counts->slow_starts.items);
    free(counts->other_starts.items);
}
