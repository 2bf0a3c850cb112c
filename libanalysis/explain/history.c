#include "libanalysis/explain/history.h"

static uint64_t kernel_ids(uint32_t pid, uint32_t tid)
{
    return (uint64_t)pid << 32 | tid;
}

static struct process_history *process_of(struct history *history, uint64_t id)
{
    struct process_history *process = map_get(&history->processes, id, 0);
    if (!process) {
        process = xcalloc(1, sizeof *process);
        process->id = id;
        map_put(&history->processes, id, 0, process);
    }
    return process;
}

struct track *history_thread(struct history *history, const struct thread_ref *thread)
{
    struct track *track = map_get(&history->threads, thread->process, thread->number);
    if (!track) {
        track = xcalloc(1, sizeof *track);
        track->process = process_of(history, thread->process);
        map_put(&history->threads, thread->process, thread->number, track);
        map_put(&history->by_tid, (uintptr_t)thread->host, kernel_ids(thread->pid, thread->tid),
                track);
    }
    track->thread = thread;
    return track;
}

struct track *history_task(struct history *history, const struct track *thread, uint64_t task)
{
    struct track *track = map_get(&history->tasks, thread->process->id, task);
    if (!track) {
        track = xcalloc(1, sizeof *track);
        *track = (struct track){.thread = thread->thread, .process = thread->process, .task = task};
        map_put(&history->tasks, thread->process->id, task, track);
    }
    return track;
}

struct track *history_find_thread(const struct history *history, const struct thread_ref *thread)
{
    uint32_t tid = thread->tid ? thread->tid : thread->pid;
    if (tid == 0)
        return NULL;
    return map_get(&history->by_tid, (uintptr_t)thread->host, kernel_ids(thread->pid, tid));
}

void *history_add(struct history *history, struct interval_list *list, size_t size, int64_t start,
                  int64_t end)
{
    struct interval *interval = xcalloc(1, size);
    *interval = (struct interval){.start = start, .end = end, .order = ++history->order};
    intervals_add(list, interval);
    history->records++;
    return interval;
}

void history_cut_states(struct history *history, struct track *thread, int64_t ts)
{
    struct interval_list *states = &thread->states;
    struct interval *last;
    while ((last = intervals_item(states, states->all.count - 1)) && last->start >= ts) {
        states->all.count--;
        history->records--;
        free(last);
    }
    if (last)
        last->end = time_min(last->end, ts);
}

struct span_record *history_add_span(struct history *history, struct interval_list *list,
                                     const struct span_record *span)
{
    struct span_record *copy = history->spare.count > 0
                                   ? history->spare.items[--history->spare.count]
                                   : xrealloc(NULL, 1, sizeof *copy);
    *copy = *span;
    intervals_add(list, &copy->time);
    history->records++;
    history->backdated += span->backdated;
    return copy;
}

void history_link_hop(struct history *history, struct hop *hop)
{
    hop->previous = hop->phase == HOP_BEGIN ? NULL : map_get(&history->flows, hop->scope, hop->id);
    if (hop->previous)
        hop->previous->next = hop;
    map_put(&history->flows, hop->scope, hop->id, hop);
    hop->previous_of_id = map_get(&history->ids, hop->id, 0);
    if (hop->previous_of_id)
        hop->previous_of_id->next_of_id = hop;
    map_put(&history->ids, hop->id, 0, hop);
    history->hops++;
}

struct forgetting {
    struct history *history;
    int64_t horizon;
    struct window_list *spared;
    struct sample_record *unpaired; /* the latest sample that is too light, on this thread */
};

static bool is_spared(const struct forgetting *forgetting, const struct interval *interval)
{
    return forgetting->spared->all.count > 0 &&
           windows_overlap(forgetting->spared, interval->start, interval->end);
}

static bool is_past(const struct forgetting *forgetting, const struct interval *interval)
{
    return (interval->end < forgetting->horizon || forgetting->horizon == STILL_OPEN) &&
           !is_spared(forgetting, interval);
}

static bool is_too_short(const struct forgetting *forgetting, const struct interval *interval)
{
    return interval->end != STILL_OPEN &&
           interval->end - interval->start < forgetting->history->floor;
}

static bool discard(struct forgetting *forgetting, struct interval *interval)
{
    forgetting->history->records--;
    free(interval);
    return true;
}

static bool drop_if_past(void *context, struct interval *interval)
{
    return is_past(context, interval) && discard(context, interval);
}

static bool drop_if_past_or_short(void *context, struct interval *interval)
{
    return (is_past(context, interval) || is_too_short(context, interval)) &&
           discard(context, interval);
}

static bool drop_span(void *context, struct interval *interval)
{
    struct forgetting *forgetting = context;
    struct span_record *span = (struct span_record *)interval;
    if (!is_past(forgetting, interval) && (span->is_root || !is_too_short(forgetting, interval)))
        return false;
    struct history *history = forgetting->history;
    history->records--;
    history->backdated -= span->backdated;
    shared_fields_release(span->fields);
    *array_push(&history->spare) = span;
    return true;
}

/* Of two light samples in a row, the first takes the weight of both. */
static bool drop_sample(void *context, struct interval *interval)
{
    struct forgetting *forgetting = context;
    struct sample_record *sample = (struct sample_record *)interval;
    if (is_past(forgetting, interval))
        return discard(forgetting, interval);
    if (sample->weight >= forgetting->history->floor)
        return false;
    if (sample->faults > 0)
        return discard(forgetting, interval);
    if (!forgetting->unpaired) {
        forgetting->unpaired = sample;
        return false;
    }
    forgetting->unpaired->weight += sample->weight;
    forgetting->unpaired = NULL;
    return discard(forgetting, interval);
}

static bool drop_hop(void *context, struct interval *interval)
{
    struct history *history = ((struct forgetting *)context)->history;
    struct hop *hop = (struct hop *)interval;
    if (!is_past(context, interval))
        return false;
    const struct hop *earlier = hop->previous;
    for (int seen = 0; earlier && seen < MOST_LATE_HOPS; earlier = earlier->previous, seen++)
        if (is_spared(context, &earlier->time))
            return false;
    if (hop->previous)
        hop->previous->next = hop->next;
    if (hop->next)
        hop->next->previous = hop->previous;
    else if (map_get(&history->flows, hop->scope, hop->id) == hop)
        map_remove(&history->flows, hop->scope, hop->id);
    if (hop->previous_of_id)
        hop->previous_of_id->next_of_id = hop->next_of_id;
    if (hop->next_of_id)
        hop->next_of_id->previous_of_id = hop->previous_of_id;
    else if (map_get(&history->ids, hop->id, 0) == hop)
        map_remove(&history->ids, hop->id, 0);
    history->hops--;
    shared_fields_release(hop->fields);
    return discard(context, interval);
}

static bool track_is_empty(const struct track *track)
{
    return track->spans.all.count + track->hops.all.count + track->runs.all.count +
               track->states.all.count + track->samples.all.count ==
           0;
}

static void free_track(struct history *history, struct track *track)
{
    const struct thread_ref *thread = track->thread;
    uint64_t ids = kernel_ids(thread->pid, thread->tid);
    if (map_get(&history->by_tid, (uintptr_t)thread->host, ids) == track)
        map_remove(&history->by_tid, (uintptr_t)thread->host, ids);
    free(track->spans.all.items);
    free(track->hops.all.items);
    free(track->runs.all.items);
    free(track->states.all.items);
    free(track->samples.all.items);
    free(track);
}

/* A run is on a thread's list and on a task's with the same times, so both go together. */
static void forget_on_tracks(struct forgetting *forgetting, struct map *tracks)
{
    struct map kept = {0};
    map_for_each (entry, tracks) {
        struct track *track = entry->value;
        forgetting->unpaired = NULL;
        intervals_remove_if(&track->spans, drop_span, forgetting);
        intervals_remove_if(&track->hops, drop_hop, forgetting);
        intervals_remove_if(&track->runs, drop_if_past_or_short, forgetting);
        intervals_remove_if(&track->states, drop_if_past_or_short, forgetting);
        intervals_remove_if(&track->samples, drop_sample, forgetting);
        if (track_is_empty(track) && (!track->live || forgetting->horizon == STILL_OPEN))
            free_track(forgetting->history, track);
        else
            map_put(&kept, entry->key[0], entry->key[1], track);
    }
    map_free(tracks);
    *tracks = kept;
}

void history_forget(struct history *history, int64_t horizon, struct window_list *spared)
{
    struct forgetting forgetting = {.history = history, .horizon = horizon, .spared = spared};
    forget_on_tracks(&forgetting, &history->threads);
    forget_on_tracks(&forgetting, &history->tasks);
    map_for_each (entry, &history->processes) {
        struct process_history *process = entry->value;
        intervals_remove_if(&process->pauses, drop_span, &forgetting);
    }
    intervals_remove_if(&history->losses, drop_if_past, &forgetting);
}

void history_free(struct history *history)
{
    history_forget(history, STILL_OPEN, &(struct window_list){0});
    map_for_each (entry, &history->processes) {
        struct process_history *process = entry->value;
        free(process->pauses.all.items);
        free(process);
    }
    for (size_t i = 0; i < history->spare.count; i++)
        free(history->spare.items[i]);
    free(history->spare.items);
    free(history->losses.all.items);
    map_free(&history->threads);
    map_free(&history->by_tid);
    map_free(&history->tasks);
    map_free(&history->processes);
    map_free(&history->flows);
    map_free(&history->ids);
}
