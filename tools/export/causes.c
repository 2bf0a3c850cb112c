#include "tools/export/causes.h"

#include <errno.h>
#include <xxhash.h>

#include "common/heap.h"
#include "common/message.h"
#include "common/ticks.h"
#include "tools/explain/words.h"

/* A span is slow if it takes SLOW_FACTOR times the median of its name, and SLOW_EXCESS longer. */
#define SLOW_EXCESS (100 * MICROSECOND)

enum {
    SLOW_FACTOR = 3,
    MOST_OF_A_NAME = 100,
    MOST_EXPLAINED = 1000,
};

static uint64_t identity(uint64_t process, uint32_t thread, int64_t start, int64_t end, uint64_t id)
{
    uint64_t parts[] = {process, thread, (uint64_t)start, (uint64_t)end, id};
    return XXH3_64bits(parts, sizeof parts);
}

static uint64_t hash_text(const char *text)
{
    return XXH3_64bits(text, strlen(text));
}

/* Keeps the instances with the largest keys. */
static void offer(struct heap *heap, size_t most, int64_t key, const struct instance *instance)
{
    struct heap_entry entry = {.key = key, .tie = (uint64_t)instance->start};
    if (heap->count < most) {
        entry.item = xmemdup(instance, sizeof *instance);
        heap_push(heap, entry);
    } else if (key > heap_top_key(heap)) {
        entry.item = memcpy(heap_top(heap), instance, sizeof *instance);
        heap_replace_top(heap, entry);
    }
}

static void note_instance(void *context, const struct instance *instance)
{
    if (instance->duration < SLOW_EXCESS)
        return;
    struct heap *heap = map_get(context, (uintptr_t)instance->population, 0);
    if (!heap)
        map_put(context, (uintptr_t)instance->population, 0, heap = xcalloc(1, sizeof *heap));
    offer(heap, MOST_OF_A_NAME, instance->duration, instance);
}

/* Empties `longest`, which has a heap for each population. */
static instance_list choose_slow(struct map *longest)
{
    struct heap slowest = {0};
    map_for_each (entry, longest) {
        struct heap *heap = entry->value;
        for (size_t i = 0; i < heap->count; i++) {
            struct instance *instance = heap->items[i].item;
            int64_t median = distribution_percentile(&instance->population->durations, 50);
            int64_t excess = instance->duration - median;
            if (instance->duration / SLOW_FACTOR >= median && excess >= SLOW_EXCESS)
                offer(&slowest, MOST_EXPLAINED, excess, instance);
            free(instance);
        }
        free(heap->items);
        free(heap);
    }
    map_free(longest);
    instance_list chosen = {0};
    for (size_t i = 0; i < slowest.count; i++) {
        *array_push(&chosen) = *(struct instance *)slowest.items[i].item;
        free(slowest.items[i].item);
    }
    free(slowest.items);
    return chosen;
}

static void keep_sentences(struct slow_spans *slow, const struct explanations *explanations,
                           enum tbus_timebase clock)
{
    for (size_t i = 0; i < explanations->all.count; i++) {
        const struct instance *instance = &explanations->all.items[i].slow->instance;
        uint64_t name = hash_text(instance->population->name);
        uint64_t key = identity(instance->process, instance->thread_number, instance->start,
                                instance->end, instance->id);
        struct answer answer;
        answer_init(&answer, &explanations->all.items[i], clock);
        if (!map_get(&slow->sentences, key, name))
            map_put(&slow->sentences, key, name, xstrdup(answer.sentence));
        answer_free(&answer);
    }
}

/* The cause may lie anywhere, so the filter only chooses the spans. */
static int explain_input(struct slow_spans *slow, struct input *all,
                         const struct input_filter *filter)
{
    struct map longest = {0};
    struct intern_pool pool = {0};
    struct selection selection;
    struct selection_query query = {.names = filter->names ? filter->names : "*",
                                    .where_begun = *filter,
                                    .slowest = 1,
                                    .sample = TYPICAL_SAMPLE_SIZE,
                                    .each = note_instance,
                                    .context = &longest};
    int error = selection_read(&selection, &pool, all, &query);
    instance_list chosen = choose_slow(&longest);
    if (!error && chosen.count > 0) {
        struct explanations explanations;
        error =
            explanations_make(&explanations, &pool, input_config(all), &selection, &chosen, false);
        if (!error) {
            keep_sentences(slow, &explanations, tbus_reader_totals(input_reader(all))->clock);
            explanations_free(&explanations);
        }
    }
    free(chosen.items);
    selection_free(&selection);
    intern_pool_free(&pool);
    return error;
}

void slow_spans_explain(struct slow_spans *slow, const struct input *input)
{
    struct input *all;
    struct input_config config = *input_config(input);
    config.filter = (struct input_filter){0};
    int error = input_again(&all, input, &config);
    if (!error) {
        error = explain_input(slow, all, &input_config(input)->filter);
        input_free(all);
    }
    if (error == -E2BIG)
        say("there are too many names to explain the slow spans of each; narrow them with --name");
    else if (error)
        die(STATUS_FAILURE, "cannot read the trace a second time: %s", strerror(-error));
}

const char *slow_spans_find(const struct slow_spans *slow, const struct span *span)
{
    if (slow->sentences.count == 0 || span->duration < SLOW_EXCESS)
        return NULL;
    const struct tbus_thread *thread = &span->thread->info;
    return map_get(&slow->sentences,
                   identity(thread->process->id, thread->number, span->start, span->end, span->id),
                   hash_text(span->site->info.name));
}

void slow_spans_free(struct slow_spans *slow)
{
    map_for_each (entry, &slow->sentences)
        free(entry->value);
    map_free(&slow->sentences);
}
