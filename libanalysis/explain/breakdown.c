#include "libanalysis/explain/breakdown.h"

#include "common/compare.h"

enum {
    SAMPLES_MISSED_BY_CHANCE = 3,
    LONGEST_PAGE_FAULT = 20000, /* nanoseconds that one minor fault can account for */
};

const char *part_kind_name(enum part_kind kind)
{
    static const char *const names[PART_KINDS] = {
        [PART_SPAN] = "span",
        [PART_THREAD] = "thread",
        [PART_QUEUED] = "queued",
        [PART_PENDING] = "pending",
        [PART_SUSPENDED] = "suspended",
        [PART_BLOCKED] = "blocked",
        [PART_OWN] = "own",
        [PART_RUNNING] = "running",
        [PART_PREEMPTED] = "preempted",
        [PART_RUNNABLE] = "runnable",
        [PART_THROTTLED] = "throttled",
        [PART_GC] = "gc",
        [PART_TRACING] = "tracing",
        [PART_LOST] = "lost",
        [PART_SAMPLE] = "sample",
    };
    return names[kind];
}

struct shared_fields *shared_fields_new(const struct field_list *list)
{
    size_t count = list->values.count;
    struct shared_fields *fields =
        xrealloc(NULL, 1, sizeof *fields + count * sizeof *list->values.items + list->text.size);
    struct tbus_field_value *values = (struct tbus_field_value *)(fields + 1);
    *fields = (struct shared_fields){.list.values = {.items = values, .count = count}, .users = 1};
    char *text = (char *)(values + count);
    for (size_t i = 0; i < count; i++) {
        values[i] = list->values.items[i];
        if (values[i].data) {
            values[i].data = memcpy(text, values[i].data, values[i].size);
            text += values[i].size;
        }
    }
    return fields;
}

struct shared_fields *shared_fields_hold(struct shared_fields *fields)
{
    if (fields)
        fields->users++;
    return fields;
}

void shared_fields_release(struct shared_fields *fields)
{
    if (fields && --fields->users == 0)
        free(fields);
}

struct breakdown *breakdown_new(const struct instance *instance)
{
    struct breakdown *breakdown = xcalloc(1, sizeof *breakdown);
    breakdown->instance = *instance;
    breakdown->root = xcalloc(1, sizeof *breakdown->root);
    breakdown->root->key = (struct part_key){.kind = PART_SPAN, .name = instance->population->name};
    return breakdown;
}

static void free_parts(struct part *part)
{
    for (struct part *next; part; part = next) {
        next = part->next;
        free_parts(part->first_child);
        shared_fields_release(part->fields);
        free(part);
    }
}

void breakdown_free(struct breakdown *breakdown)
{
    if (!breakdown)
        return;
    free_parts(breakdown->root);
    free(breakdown->slices.items);
    free(breakdown);
}

/* Whether they are the same work, though perhaps done by different threads of a pool. */
static bool keys_correspond(const struct part_key *a, const struct part_key *b)
{
    bool same_program =
        !a->thread || !b->thread || a->thread->process_name == b->thread->process_name;
    return same_program && a->kind == b->kind && a->name == b->name && a->place == b->place &&
           a->limit == b->limit && a->holds == b->holds;
}

static bool keys_equal(const struct part_key *a, const struct part_key *b)
{
    return keys_correspond(a, b) && a->flow == b->flow && same_thread(a->thread, b->thread) &&
           a->doubt == b->doubt && a->timed_out == b->timed_out && a->inferred == b->inferred &&
           a->estimated == b->estimated;
}

static struct part *append_child(struct breakdown *breakdown, struct part *parent,
                                 struct part **link, struct part_key key)
{
    struct part *child = *link = xcalloc(1, sizeof *child);
    child->key = key;
    child->parent = parent;
    child->depth = parent->depth + 1;
    breakdown->part_count++;
    return child;
}

struct part *breakdown_child(struct breakdown *breakdown, struct part *parent, struct part_key key)
{
    size_t children = 0;
    struct part **link = &parent->first_child;
    for (; *link; link = &(*link)->next, children++)
        if (keys_equal(&(*link)->key, &key))
            return *link;

    bool full = breakdown->part_count >= BREAKDOWN_MAX_PARTS || children >= BREAKDOWN_MAX_CHILDREN;
    if (key.kind == PART_SPAN && (full || parent->depth >= BREAKDOWN_MAX_DEPTH)) {
        breakdown->pruned = true;
        return parent;
    }
    if (full && key.place) {
        breakdown->pruned = true;
        key.place = NULL;
        return breakdown_child(breakdown, parent, key);
    }
    return append_child(breakdown, parent, link, key);
}

void part_count_call(struct part *part, int64_t duration, struct shared_fields *fields)
{
    if (part->count++ > 0 && duration <= part->longest)
        return;
    part->longest = duration;
    shared_fields_hold(fields);
    shared_fields_release(part->fields);
    part->fields = fields;
}

static int64_t scale(int64_t value, int64_t numerator, int64_t denominator)
{
    return denominator ? (int64_t)((__int128)value * numerator / denominator) : 0;
}

/*
 * The samples beneath a running part come with their weights as times. If they nearly cover it they
 * are scaled to fit. Otherwise the rest was spent where samples cannot see: in page faults, if
 * there were enough of those, and else in a part without a place.
 */
static void share_among_samples(struct breakdown *breakdown, struct part *running)
{
    int64_t sampled = 0, samples = 0, faults = 0;
    for (struct part *child = running->first_child; child; child = child->next) {
        sampled += child->time;
        samples += (int64_t)child->count;
        faults += (int64_t)child->faults;
    }
    int64_t rest = running->time - sampled;
    bool covered = samples > 0 && (rest < running->time / 4 ||
                                   rest < SAMPLES_MISSED_BY_CHANCE * (sampled / samples));
    bool faulted = !covered && faults > 0 && rest / faults < LONGEST_PAGE_FAULT;
    int64_t left = running->time;
    struct part *largest = running->first_child;
    for (struct part *child = running->first_child; child; child = child->next) {
        if (covered)
            child->time = scale(child->time, running->time, sampled);
        else if (faulted)
            child->time += scale(rest, (int64_t)child->faults, faults);
        left -= child->time;
        largest = child->time > largest->time ? child : largest;
    }
    if (!covered && !faulted)
        largest = breakdown_child(breakdown, running, (struct part_key){.kind = PART_SAMPLE});
    largest->time += left;
}

static struct part *merge_by_time(struct part *a, struct part *b)
{
    struct part *first = NULL, **link = &first;
    for (; a && b; link = &(*link)->next) {
        struct part **longer = a->time >= b->time ? &a : &b;
        *link = *longer;
        *longer = (*longer)->next;
    }
    *link = a ? a : b;
    return first;
}

static struct part *sort_by_time(struct part *list)
{
    if (!list || !list->next)
        return list;
    struct part *middle = list;
    for (const struct part *ahead = list->next; ahead && ahead->next; ahead = ahead->next->next)
        middle = middle->next;
    struct part *second = middle->next;
    middle->next = NULL;
    return merge_by_time(sort_by_time(list), sort_by_time(second));
}

static void sum_up(struct breakdown *breakdown, struct part *part)
{
    if (!part->first_child)
        return;
    if (part->key.kind == PART_RUNNING) {
        share_among_samples(breakdown, part);
    } else {
        if (part->time > 0)
            breakdown_child(breakdown, part, (struct part_key){.kind = PART_OWN})->time +=
                part->time;
        part->time = 0;
        for (struct part *child = part->first_child; child; child = child->next) {
            sum_up(breakdown, child);
            part->time += child->time;
        }
    }
    part->first_child = sort_by_time(part->first_child);
}

/* Gives a part a new time, and its descendants their shares of that. */
static void stretch(struct part *part, int64_t time)
{
    int64_t left = time;
    struct part *first = part->first_child;
    for (struct part *child = first ? first->next : NULL; child; child = child->next) {
        stretch(child, scale(child->time, time, part->time));
        left -= child->time;
    }
    if (first)
        stretch(first, left);
    part->time = time;
}

static int earlier_slice_first(const void *a, const void *b)
{
    int64_t left = ((const struct time_slice *)a)->start;
    int64_t right = ((const struct time_slice *)b)->start;
    return COMPARE(left, right);
}

void breakdown_finish(struct breakdown *breakdown)
{
    sum_up(breakdown, breakdown->root);
    /* They differ if the reader's clock was slewed or stepped meanwhile. */
    if (breakdown->root->time != breakdown->instance.duration)
        stretch(breakdown->root, breakdown->instance.duration);
    if (breakdown->slices.count > 0)
        qsort(breakdown->slices.items, breakdown->slices.count, sizeof(struct time_slice),
              earlier_slice_first);
}

/* The child with that key, or else one that corresponds and, if `unmatched`, has no typical yet. */
static struct part *counterpart(struct breakdown *breakdown, struct part *parent,
                                const struct part_key *key, bool unmatched)
{
    struct part *similar = NULL, **link = &parent->first_child;
    for (; *link; link = &(*link)->next) {
        struct part *child = *link;
        if (keys_equal(&child->key, key))
            return child;
        if (!similar && keys_correspond(&child->key, key) && !(unmatched && child->typical > 0))
            similar = child;
    }
    if (similar || breakdown->part_count >= 2 * BREAKDOWN_MAX_PARTS)
        return similar;
    return append_child(breakdown, parent, link, *key);
}

/* A part may be a leaf in one tree and not in the other. Its children must still add up. */
static void balance(struct breakdown *breakdown, struct part *part)
{
    int64_t time = part->time, typical = part->typical;
    for (const struct part *child = part->first_child; child; child = child->next) {
        time -= child->time;
        typical -= child->typical;
    }
    if (!part->first_child || (time == 0 && typical == 0))
        return;
    struct part_key key = {.kind = part->key.kind == PART_RUNNING ? PART_SAMPLE : PART_OWN};
    struct part *rest = breakdown_child(breakdown, part, key);
    rest->time += time;
    rest->typical += typical;
}

static void add_part(struct breakdown *sum, struct part *part, const struct part *addend,
                     bool as_typical)
{
    if (as_typical) {
        part->typical += addend->time;
        part->typical_count += addend->count;
    } else {
        part->time += addend->time;
        part->count += addend->count;
        part->faults += addend->faults;
    }
    for (const struct part *child = addend->first_child; child; child = child->next) {
        struct part *match =
            child->time > 0 ? counterpart(sum, part, &child->key, as_typical) : NULL;
        if (match)
            add_part(sum, match, child, as_typical);
    }
    balance(sum, part);
}

void breakdown_compare(struct breakdown *breakdown, const struct breakdown *typical)
{
    add_part(breakdown, breakdown->root, typical->root, true);
}

void breakdown_add(struct breakdown *sum, const struct breakdown *addend)
{
    if (!sum->thread)
        sum->thread = addend->thread;
    sum->has_tier = addend->has_tier;
    sum->tier = addend->tier;
    add_part(sum, sum->root, addend->root, false);
}

static void divide_counts(struct part *part, uint64_t divisor)
{
    if (part->key.kind != PART_SAMPLE) /* the number of samples tells how good the estimate is */
        part->count = (part->count + divisor / 2) / divisor;
    for (struct part *child = part->first_child; child; child = child->next)
        divide_counts(child, divisor);
    part->first_child = sort_by_time(part->first_child);
}

void breakdown_divide(struct breakdown *sum, uint64_t divisor)
{
    if (divisor == 0)
        return;
    sum->instance.duration = sum->root->time / (int64_t)divisor;
    stretch(sum->root, sum->instance.duration);
    divide_counts(sum->root, divisor);
}

static void add_totals(const struct part *part, int64_t totals[PART_KINDS])
{
    if (!part_is_location(part))
        totals[part->key.kind] += part->time;
    else if (!part->first_child)
        totals[PART_OWN] += part->time;
    else
        for (const struct part *child = part->first_child; child; child = child->next)
            add_totals(child, totals);
}

void breakdown_totals(const struct breakdown *breakdown, int64_t totals[PART_KINDS])
{
    memset(totals, 0, PART_KINDS * sizeof *totals);
    add_totals(breakdown->root, totals);
}
