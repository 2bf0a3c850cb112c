#include "libanalysis/explain/change.h"

#include "libanalysis/explain/intervals.h"

static bool same_group(const struct population *a, const struct population *b)
{
    if (!a->has_group || !b->has_group)
        return a->has_group == b->has_group;
    if (tbus_type_is_text(a->group.type) || tbus_type_is_text(b->group.type))
        return a->group.data == b->group.data;
    return a->group.number.u64 == b->group.number.u64;
}

const struct tail *tails_find(const struct tails *tails, const struct population *like)
{
    for (size_t i = 0; i < tails->all.count; i++) {
        const struct population *population = tails->all.items[i].population;
        if (population->name == like->name && population->type == like->type &&
            same_group(population, like))
            return &tails->all.items[i];
    }
    return NULL;
}

struct change change_between(const struct breakdown *now, const struct breakdown *before,
                             int percent)
{
    struct change change = {.breakdown = breakdown_new(&now->instance)};
    breakdown_add(change.breakdown, now);
    breakdown_compare(change.breakdown, before);
    int64_t whole = time_max(now->root->time, before->root->time);
    change.causes = causes_of_change(change.breakdown, whole * percent / 100 + 1);
    return change;
}

void change_free(struct change *change)
{
    breakdown_free(change->breakdown);
    free(change->causes.items);
}
