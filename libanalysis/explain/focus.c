#include "libanalysis/explain/focus.h"

#include "libanalysis/explain/walk.h"

static void add_window(struct map *threads, uint32_t pid, uint32_t tid, struct time_window window)
{
    struct window_list *windows = map_get(threads, pid, tid);
    if (!windows)
        map_put(threads, pid, tid, windows = xcalloc(1, sizeof *windows));
    *array_push(&windows->all) = window;
}

static void free_windows(struct map *threads)
{
    map_for_each (entry, threads) {
        free(((struct window_list *)entry->value)->all.items);
        free(entry->value);
    }
    map_free(threads);
}

/* Adds each thread that was waited for within a window to `others`, up to the end of that wait. It
 * is wanted from the window's start, because wakers.h may give it the time before the wait too. */
static void follow_waits(struct map *others, const struct waiting_thread *thread,
                         struct window_list *windows)
{
    for (size_t i = 0; thread && i < thread->edges.count; i++) {
        const struct wait_edge *edge = &thread->edges.items[i];
        if (!windows_overlap(windows, edge->time.from, edge->time.to))
            continue;
        for (size_t at = windows->at + 1; at-- > 0 && windows->all.items[at].to >= edge->time.from;)
            add_window(others, edge->pid, edge->tid,
                       (struct time_window){windows->all.items[at].from,
                                            time_min(edge->time.to, windows->all.items[at].to)});
    }
}

void focus_add(struct focus *focus, const instance_list *instances, const struct wait_graph *waits)
{
    struct map step = {0}; /* the windows that are so many waits away from an instance */
    for (size_t i = 0; i < instances->count; i++) {
        const struct instance *instance = &instances->items[i];
        add_window(&step, instance->pid, instance->tid,
                   (struct time_window){instance->start, instance->end});
    }
    for (int depth = 0; depth <= WALK_MAX_CALLERS; depth++) {
        struct map next = {0};
        map_for_each (entry, &step) {
            struct window_list *windows = entry->value;
            uint32_t pid = (uint32_t)entry->key[0], tid = (uint32_t)entry->key[1];
            windows_join(windows);
            for (size_t i = 0; i < windows->all.count; i++)
                add_window(&focus->threads, pid, tid, windows->all.items[i]);
            follow_waits(&next, map_get(&waits->threads, pid, tid), windows);
        }
        free_windows(&step);
        step = next;
    }
    free_windows(&step);
    map_for_each (entry, &focus->threads)
        windows_join(entry->value);
}

void focus_free(struct focus *focus)
{
    free_windows(&focus->threads);
}

static bool wants_thread(void *context, const struct timeline_process *process, uint32_t tid)
{
    const struct focus *focus = context;
    return focus->reads_all || tid == 0 || focus_windows(focus, process->info.pid, tid);
}

void focus_apply(struct focus *focus, struct input_config *config)
{
    config->context = focus;
    config->wants_thread = wants_thread;
}

struct focus *focus_of(const struct input *input)
{
    const struct input_config *config = input_config(input);
    return config->wants_thread == wants_thread ? config->context : NULL;
}
