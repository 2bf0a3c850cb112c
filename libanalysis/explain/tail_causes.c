/*
 * Causes are grouped by the end of their chain, since that is what one change would remove. A slow
 * function is one cause, whether a request ran it, queued behind it or waited for its lock.
 */
#include "libanalysis/explain/tail_causes.h"

#include <math.h>
#include <xxhash.h>

#include "common/compare.h"
#include "libanalysis/explain/wrappers.h"

enum {
    MOST_CAUSES = 1000
};

void tails_hold(struct tails *tails, const struct breakdown *breakdown)
{
    uintptr_t key = (uintptr_t)breakdown, users = (uintptr_t)map_get(&tails->breakdowns, key, 0);
    if (breakdown)
        map_put(&tails->breakdowns, key, 0, (void *)(users + 1));
}

void tails_release(struct tails *tails, const struct breakdown *breakdown)
{
    uintptr_t key = (uintptr_t)breakdown, users = (uintptr_t)map_remove(&tails->breakdowns, key, 0);
    if (users > 1)
        map_put(&tails->breakdowns, key, 0, (void *)(users - 1));
    else
        breakdown_free((struct breakdown *)breakdown);
}

void tails_keep(struct tails *tails, struct explanation *place,
                const struct explanation *explanation)
{
    tails_hold(tails, explanation->slow);
    tails_hold(tails, explanation->typical);
    tails_release(tails, place->slow);
    tails_release(tails, place->typical);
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
    struct wrapped_call call = wrapped_call_of(link);
    uint64_t traits[] = {
        cause->count > 0,
        cause->doubt != DOUBT_NONE,
        is_for_cpu(link) ? PART_PREEMPTED : link->kind,
        anywhere ? 0 : (uintptr_t)link->span,
        (uintptr_t)link->name,
        (uintptr_t)link->function,
        (uintptr_t)call.library,
        (uintptr_t)call.outermost,
        (uintptr_t)call.caller,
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

void tail_causes_add(struct tails *tails, struct tail *tail, const struct cause *cause,
                     const struct explanation *explanation, struct tail_hit hit)
{
    uint64_t signature = signature_of(cause);
    struct tail_cause *group = map_get(&tail->by_signature, signature, 0);
    if (!group && tail->by_signature.count == MOST_CAUSES)
        return;
    if (!group) {
        group = *array_push(&tail->causes) = xcalloc(1, sizeof *group);
        map_put(&tail->by_signature, signature, 0, group);
    }
    *array_push(&group->hits) = hit;
    if (!hit.in_tail)
        return;
    if (group->count++ > 0)
        note_variety(group, cause);
    group->excess += hit.excess;
    group->in_backlog += cause->links[0].ahead > 1;
    if (group->count == 1 || hit.excess > group->example_excess) {
        tails_keep(tails, &group->example, explanation);
        group->cause = *cause;
        group->example_excess = hit.excess;
    }
}

/* How many of a cause's hits, in the tail or outside it, it alone takes above `value`. */
static double hits_lifted(const struct tail_cause *cause, bool in_tail, int64_t value)
{
    size_t count = 0;
    for (size_t i = 0; i < cause->hits.count; i++) {
        const struct tail_hit *hit = &cause->hits.items[i];
        count += hit->in_tail == in_tail && hit->duration > value &&
                 hit->duration - hit->excess <= value;
    }
    return (double)count;
}

/*
 * Estimates how many instances would still take longer than `value` without a cause. Outside the
 * tail, those that were not sampled are taken to be like the sampled ones of their length, or like
 * the tail if there are hardly any.
 */
static double left_above(const struct tail *tail, const struct tail_cause *cause, int64_t value)
{
    const struct population *population = tail->population;
    const struct distribution *durations = &population->durations;
    double above = (double)(durations->count - distribution_count_to(durations, value));
    double sampled = 0;
    for (size_t i = 0; i < population->sample.count; i++) {
        int64_t duration = population->sample.items[i].duration;
        sampled += duration > value && duration < tail->threshold;
    }
    double unsampled = fmax(0, above - (double)tail->count - sampled);
    if (population->stored < durations->count) /* what --keep-slow stored is unlike the rest */
        unsampled = sampled * ((double)population->stored / (double)population->sample.count - 1);
    double in_tail = hits_lifted(cause, true, value), outside = hits_lifted(cause, false, value);
    double rate = fmin(1, (outside + in_tail / (double)tail->count) / (sampled + 1));
    return above - in_tail - outside - unsampled * rate;
}

/* Without the cause, each hit would be shorter by its excess. This bisects for the percentile. */
static int64_t percentile_without(const struct tail *tail, const struct tail_cause *cause)
{
    double most_above = (double)tail->population->durations.count * (100 - tail->percent) / 100;
    int64_t too_low = tail->median - 1, enough = tail->percentile;
    while (enough - too_low > 1 + enough / 1000) {
        int64_t value = too_low + (enough - too_low) / 2;
        if (left_above(tail, cause, value) <= most_above + 1e-6)
            enough = value;
        else
            too_low = value;
    }
    return enough;
}

void tail_cause_free(struct tails *tails, struct tail_cause *cause)
{
    tails_release(tails, cause->example.slow);
    tails_release(tails, cause->example.typical);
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
    into->in_backlog += from->in_backlog;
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
    return COMPARE(left, right);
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
    return COMPARE(first, second);
}

void tail_causes_finish(struct tails *tails, struct tail *tail)
{
    for (size_t i = 0; i < tail->causes.count; i++)
        if (tail->causes.items[i]->count > 0 && lacks_evidence(&tail->causes.items[i]->cause))
            merge_without_evidence(tail, tail->causes.items[i]);
    merge_minor_rivals(tail);
    size_t kept = 0;
    for (size_t i = 0; i < tail->causes.count; i++) {
        struct tail_cause *cause = tail->causes.items[i];
        if (cause->count == 0) {
            tail_cause_free(tails, cause);
            continue;
        }
        join_hits(cause);
        cause->percentile_without = percentile_without(tail, cause);
        tail->causes.items[kept++] = cause;
    }
    tail->causes.count = kept;
    if (kept > 0)
        qsort(tail->causes.items, kept, sizeof(struct tail_cause *), largest_first);
    map_free(&tail->by_signature);
}
