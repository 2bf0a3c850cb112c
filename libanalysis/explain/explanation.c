#include "libanalysis/explain/explanation.h"

#include "libanalysis/explain/second_pass.h"

enum {
    MORE_TYPICAL_ONES = 4 /* since one alone may not show all that a request waits for */
};

struct explanation explanation_of(struct breakdown *slow, const struct breakdown *typical)
{
    int64_t duration = slow->instance.duration;
    int64_t median = distribution_percentile(&slow->instance.population->durations, 50);
    if (typical)
        breakdown_compare(slow, typical);
    return (struct explanation){
        .slow = slow,
        .typical = typical,
        .median = median,
        .ordinary =
            !typical || duration <= typical->instance.duration || !is_unusual(duration, median),
    };
}

static void keep(void *context, size_t index, struct breakdown *breakdown)
{
    ((struct explanations *)context)->breakdowns.items[index] = breakdown;
}

int explanations_make(struct explanations *explanations, struct intern_pool *pool,
                      const struct input_config *config, const struct selection *selection,
                      const instance_list *instances, bool with_slices)
{
    *explanations = (struct explanations){0};
    if (instances->count == 0)
        return 0;
    instance_list wanted = {0};
    for (size_t i = 0; i < instances->count; i++)
        *array_push(&wanted) = instances->items[i];

    /* Most share their typical one. Its place among the wanted is never 0. */
    struct map known = {0};
    size_t *typical_of = xcalloc(instances->count, sizeof *typical_of);
    for (size_t i = 0; i < instances->count; i++) {
        const struct instance *slow = &instances->items[i];
        const struct instance *typical = population_typical(slow->population, slow);
        if (typical && !map_get(&known, (uintptr_t)typical, 0)) {
            map_put(&known, (uintptr_t)typical, 0, (void *)wanted.count);
            *array_push(&wanted) = *typical;
        }
        typical_of[i] = (size_t)map_get(&known, (uintptr_t)typical, 0);
    }

    const struct population *population = instances->items[0].population;
    int64_t median = distribution_percentile(&population->durations, 50);
    size_t enough = wanted.count + MORE_TYPICAL_ONES;
    for (size_t i = population->sample.count; i-- > 0 && wanted.count < enough;)
        if (!is_unusual(population->sample.items[i].duration, median))
            *array_push(&wanted) = population->sample.items[i];

    (void)array_at(&explanations->breakdowns, wanted.count - 1);
    struct breakdown_request request = {
        .instances = wanted.items,
        .count = wanted.count,
        .first_typical = instances->count,
        .lateness = selection->lateness,
        .with_slices = with_slices,
        .done = keep,
        .context = explanations,
    };
    int error = second_pass_run(pool, config, selection, &request);
    struct breakdown **breakdowns = explanations->breakdowns.items;
    for (size_t i = 0; i < instances->count && !error; i++)
        *array_push(&explanations->all) =
            explanation_of(breakdowns[i], typical_of[i] ? breakdowns[typical_of[i]] : NULL);
    map_free(&known);
    free(typical_of);
    free(wanted.items);
    return error;
}

void explanations_free(struct explanations *explanations)
{
    for (size_t i = 0; i < explanations->breakdowns.count; i++)
        breakdown_free(explanations->breakdowns.items[i]);
    free(explanations->breakdowns.items);
    free(explanations->all.items);
}
