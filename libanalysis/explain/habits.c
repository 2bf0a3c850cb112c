#include "libanalysis/explain/habits.h"

enum habit {
    HABIT_WAITS,
    HABIT_IS_AWAITED,
    HABIT_IS_VISITED,
};

enum {
    MOST_CALLERS = 4 /* spans that take turns to call one handler */
};

static uintptr_t count_of(const struct map *counts, const char *name, uintptr_t key)
{
    return (uintptr_t)map_get(counts, (uintptr_t)name, key);
}

static void count(struct map *counts, const char *name, uintptr_t key)
{
    map_put(counts, (uintptr_t)name, key, (void *)(count_of(counts, name, key) + 1));
}

static void learn_from(struct habits *habits, const struct part *part, const char *span,
                       bool holds_own_visit)
{
    int64_t in_calls = 0;
    for (const struct part *child = part->first_child; child; child = child->next) {
        if (child->key.doubt || (!part_is_location(child) && child->key.kind != PART_QUEUED))
            continue;
        bool is_span = child->key.kind == PART_SPAN;
        if (!is_span && !holds_own_visit)
            in_calls += child->time;
        if (is_span && part->key.kind == PART_THREAD && !part->overrun)
            count(&habits->traits, child->key.name, HABIT_IS_AWAITED);
        if (part_is_location(child))
            learn_from(habits, child, is_span ? child->key.name : NULL, false);
    }
    if (in_calls > part->time / (span && part->parent ? 2 : 8))
        count(&habits->traits, span, HABIT_WAITS);
}

void habits_learn_path(struct habits *habits, const struct breakdown *breakdown, bool of_flow)
{
    learn_from(habits, breakdown->root, breakdown->root->key.name, of_flow);
}

void habits_learn_visit(struct habits *habits, const char *visit, const char *span, bool within)
{
    count(&habits->traits, visit, HABIT_IS_VISITED);
    if (within)
        count(&habits->within, visit, (uintptr_t)span);
}

bool habits_waits(const struct habits *habits, const char *span)
{
    return count_of(&habits->traits, span, HABIT_WAITS) > 0;
}

size_t habits_times_awaited(const struct habits *habits, const char *visit)
{
    return visit ? count_of(&habits->traits, visit, HABIT_IS_AWAITED) : 0;
}

bool habits_is_apart_from(const struct habits *habits, const char *visit, const char *span)
{
    return MOST_CALLERS * count_of(&habits->within, visit, (uintptr_t)span) <
           count_of(&habits->traits, visit, HABIT_IS_VISITED);
}

void habits_free(struct habits *habits)
{
    map_free(&habits->traits);
    map_free(&habits->within);
}
