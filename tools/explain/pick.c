/* The first pass: the slowest instances of a name, and one that is typical of it. */
#include <stdio.h>

#include "common/glob.h"
#include "libanalysis/distribution.h"
#include "tools/explain/explain.h"
#include "tools/values.h"

enum {
    SAMPLE_SIZE = 128,
    NAMES_SUGGESTED = 5,
};

enum family {
    FAMILY_SPAN,
    FAMILY_ASYNC,
    FAMILY_FLOW,
    FAMILIES
};

/* The instances that can be compared with one another. */
struct population {
    struct distribution durations;
    ARRAY(struct instance) sample; /* a fair one */
    uint64_t incomplete;
    int64_t unfinished_start, unfinished_duration;
};

struct name {
    const char *text; /* NULL until a span of it has been seen */
    bool wanted;
    int64_t longest;
    struct population *populations[FAMILIES];
};

struct candidate {
    struct instance instance;
    const struct population *population;
};

struct picker {
    struct inquiry *inquiry;
    const char *filter;
    ARRAY(struct name) names;
    struct candidate worst[EXPLAIN_MAX_WORST]; /* slowest first */
    size_t count, wanted;
    int64_t reported;
    uint64_t random;
};

static struct instance instance_of(struct picker *picker, const struct span *span)
{
    return (struct instance){
        .type = span->type,
        .name = inquiry_name(picker->inquiry, span->site),
        .actor = inquiry_actor(picker->inquiry, &span->thread->info),
        .id = span->id,
        .start = span->start,
        .end = span->end,
        .duration = span->duration,
        .reported = span->type == SPAN_BACKDATED ? picker->reported : span->end,
    };
}

/* Reservoir sampling, from a fixed seed: the same input gets the same answer. */
static void sample(struct picker *picker, struct population *population, const struct span *span)
{
    uint64_t seen = population->durations.count;
    picker->random = picker->random * 6364136223846793005U + 1442695040888963407U;
    uint64_t place =
        seen <= SAMPLE_SIZE ? seen - 1 : (uint64_t)((unsigned __int128)picker->random * seen >> 64);
    if (place < SAMPLE_SIZE)
        *array_at(&population->sample, place) = instance_of(picker, span);
}

static void rank(struct picker *picker, const struct population *population,
                 const struct span *span)
{
    size_t place = picker->count;
    while (place > 0 && picker->worst[place - 1].instance.duration < span->duration)
        place--;
    if (place == picker->wanted)
        return;
    picker->count += picker->count < picker->wanted;
    memmove(&picker->worst[place + 1], &picker->worst[place],
            (picker->count - place - 1) * sizeof *picker->worst);
    picker->worst[place] = (struct candidate){instance_of(picker, span), population};
}

static void on_opened(void *context, struct span *span, const struct tbus_event *begin)
{
    if (span->type == SPAN_BACKDATED)
        ((struct picker *)context)->reported = begin->ts;
}

static void on_closed(void *context, struct span *span, const struct tbus_event *end)
{
    struct picker *picker = context;
    struct name *name = array_at(&picker->names, span->site->name_index);
    if (!name->text) {
        name->text = inquiry_name(picker->inquiry, span->site);
        name->wanted = strcmp(picker->filter, name->text) == 0 ||
                       tbus_filter_allows(picker->filter, name->text);
    }
    if (!span->flaws && span->duration > name->longest)
        name->longest = span->duration;
    if (!name->wanted)
        return;

    enum family family = span->type == SPAN_FLOW    ? FAMILY_FLOW
                         : span->type == SPAN_ASYNC ? FAMILY_ASYNC
                                                    : FAMILY_SPAN;
    if (!name->populations[family])
        name->populations[family] = xcalloc(1, sizeof(struct population));
    struct population *population = name->populations[family];
    if (!span->flaws) {
        distribution_add(&population->durations, span->duration);
        sample(picker, population, span);
        rank(picker, population, span);
        return;
    }
    population->incomplete++;
    if (span->flaws == SPAN_NO_END && !span->holds_loss &&
        span->duration > population->unfinished_duration) {
        population->unfinished_start = span->start;
        population->unfinished_duration = span->duration;
    }
}

static void on_event(void *context, const struct tbus_event *event, const struct span *inside)
{
    struct inquiry *inquiry = ((struct picker *)context)->inquiry;
    if (event->kind == TBUS_KIND_SWITCH_IN || event->kind == TBUS_KIND_SWITCH_OUT)
        map_put(&inquiry->scheduled, event->thread->process->id, 0, inquiry);
}

static struct pick complete_pick(const struct candidate *candidate)
{
    const struct population *population = candidate->population;
    struct pick pick = {
        .slow = candidate->instance,
        .typical = population->sample.items[0],
        .count = population->durations.count,
        .median = distribution_percentile(&population->durations, 50),
        .incomplete = population->incomplete,
        .unfinished_start = population->unfinished_start,
        .unfinished_duration = population->unfinished_duration,
    };
    for (size_t i = 1; i < population->sample.count; i++) {
        const struct instance *other = &population->sample.items[i];
        if (llabs(other->duration - pick.median) < llabs(pick.typical.duration - pick.median))
            pick.typical = *other;
    }
    return pick;
}

static int longest_first(const void *a, const void *b)
{
    int64_t left = ((const struct name *)a)->longest, right = ((const struct name *)b)->longest;
    return (left < right) - (left > right);
}

static void say_why_none(struct picker *picker)
{
    for (size_t i = 0; i < picker->names.count; i++) {
        if (picker->names.items[i].wanted) {
            say("every '%s' lacks its begin or its end; widen the window or the filters, or see "
                "what was lost with 'tracebus stats'",
                picker->filter);
            return;
        }
    }
    if (picker->names.count > 0)
        qsort(picker->names.items, picker->names.count, sizeof(struct name), longest_first);
    char *others = NULL;
    for (size_t i = 0; i < picker->names.count && i < NAMES_SUGGESTED; i++) {
        const struct name *name = &picker->names.items[i];
        char *earlier = others;
        if (name->longest == 0)
            break;
        others = xasprintf("%s%s, ", earlier ? earlier : "", name->text);
        free(earlier);
    }
    say("no span or flow is named '%s'; try %s%s that 'tracebus stats' lists", picker->filter,
        others ? others : "", others ? "or another" : "a name");
    free(others);
}

static void free_names(struct picker *picker)
{
    for (size_t i = 0; i < picker->names.count; i++) {
        for (enum family family = 0; family < FAMILIES; family++) {
            struct population *population = picker->names.items[i].populations[family];
            if (!population)
                continue;
            distribution_free(&population->durations);
            free(population->sample.items);
            free(population);
        }
    }
    free(picker->names.items);
}

size_t explain_pick(struct inquiry *inquiry, struct input *input, const char *names,
                    struct pick *picks, size_t wanted)
{
    struct picker picker = {.inquiry = inquiry, .filter = names, .wanted = wanted};
    spans_run(input, &(struct span_consumer){&picker, .opened = on_opened, .closed = on_closed,
                                             .event = on_event});
    for (size_t i = 0; i < picker.count; i++)
        picks[i] = complete_pick(&picker.worst[i]);
    if (picker.count == 0)
        say_why_none(&picker);
    free_names(&picker);
    return picker.count;
}
