#include "libanalysis/explain/waits.h"

#include "common/ticks.h"
#include "libanalysis/explain/walk.h"
#include "libanalysis/thread_state.h"

#define READ_BEFORE (10 * SECOND) /* as the second pass does */
#define READ_AFTER SECOND

enum {
    MOST_EDGES = 500000
};

struct wait_reader {
    struct wait_graph *graph;
    struct window_list *windows;
    ARRAY(uint8_t) sites; /* by index: its enum evidence_site, plus one */
};

static void add_edge(struct wait_reader *reader, struct waiting_thread *thread,
                     const struct tbus_event *event, size_t pid_field)
{
    uint32_t pid = (uint32_t)tbus_event_field(event, pid_field).number.u64;
    uint32_t tid = (uint32_t)tbus_event_field(event, pid_field + 1).number.u64;
    if (!pid && !tid)
        return;
    *array_push(&thread->edges) =
        (struct wait_edge){.time = {thread->since, STILL_OPEN}, .pid = pid, .tid = tid ? tid : pid};
    reader->graph->edge_count++;
}

static void end_wait(struct wait_reader *reader, struct waiting_thread *thread, int64_t ts)
{
    if (thread->ended < thread->edges.count &&
        !windows_overlap(reader->windows, thread->since, ts)) {
        reader->graph->edge_count -= thread->edges.count - thread->ended;
        thread->edges.count = thread->ended;
    }
    for (; thread->ended < thread->edges.count; thread->ended++)
        thread->edges.items[thread->ended].time.to = ts;
    thread->since = ts;
}

static void note_event(struct wait_reader *reader, const struct tbus_event *event)
{
    struct map *threads = &reader->graph->threads;
    uint32_t pid = event->thread->process->pid, tid = event->thread->tid;
    struct waiting_thread *thread = map_get(threads, pid, tid);
    if (!thread) {
        map_put(threads, pid, tid, thread = xcalloc(1, sizeof *thread));
        thread->since = INT64_MIN;
    }
    uint8_t *site = array_at(&reader->sites, timeline_site(event)->index);
    if (!*site)
        *site = (uint8_t)(evidence_site_of(event) + 1);
    if (*site - 1 == EVIDENCE_WAIT)
        add_edge(reader, thread, event, WAIT_FIELD_HOLDER_PID);
    if (*site - 1 == EVIDENCE_WAKEUP && event->ts - SHORTEST_WAIT_FOLLOWED >= thread->since)
        add_edge(reader, thread, event, WAKEUP_FIELD_WAKER_PID);
    if (*site - 1 == EVIDENCE_WAKEUP || tbus_kind_traits(event->kind)->family == TBUS_FAMILY_SWITCH)
        end_wait(reader, thread, event->ts);
}

bool wait_graph_read(struct wait_graph *graph, const struct input_config *config,
                     struct window_list *windows)
{
    struct input_config silent = {.paths = config->paths,
                                  .path_count = config->path_count,
                                  .offsets = config->offsets,
                                  .offset_count = config->offset_count,
                                  .clock = config->clock,
                                  .evidence = true,
                                  .nameless = true};
    struct input *input;
    if (input_new(&input, &silent) != 0)
        return false;
    input_set_window(input, windows->all.items[0].from - READ_BEFORE,
                     windows->all.items[windows->all.count - 1].to + READ_AFTER);
    timeline_select(input_reader(input), &(struct timeline_selection){.only_evidence = true});
    struct wait_reader reader = {.graph = graph, .windows = windows};
    for (const struct tbus_event *event;
         graph->edge_count <= MOST_EDGES && (event = input_next(input));)
        note_event(&reader, event);
    free(reader.sites.items);
    input_free(input);
    return graph->edge_count <= MOST_EDGES;
}

void wait_graph_free(struct wait_graph *graph)
{
    map_for_each (entry, &graph->threads) {
        struct waiting_thread *thread = entry->value;
        free(thread->edges.items);
        free(thread);
    }
    map_free(&graph->threads);
}
