/*
 * The filter says on which threads the kept requests were. Wherever one of those was blocked, the
 * thread that held its lock or woke it is wanted too, and so on: these are the edges that explain
 * follows. The journal is about a second ahead of the filter, so most waits have ended by then.
 *
 * A range is widened to whole states, because a state means nothing without the switch that began
 * it. What is stored of a thread ends with a switch out. If the thread then emits, a reader sees at
 * once that switches are missing, and does not take it to have been running all along.
 */
#include "writerd/kernel/journal_filter.h"

#include <sys/param.h>

#include "common/compare.h"
#include "common/map.h"

#define SHORTEST_WAIT_FOLLOWED (50 * MICROSECOND)
#define RECENT (100 * MILLISECOND) /* a range that ends so near the horizon may still grow */

enum {
    LONGEST_CHAIN = 16,       /* of threads that wait for one another */
    MOST_OF_ONE_STATE = 1024, /* events that are held, in case a later range needs that state */
};

/* So few events take fewer bytes than the loss and the new batch that would replace them. */
static const size_t cheaper_than_a_gap[] = {[TRACK_SWITCHES] = 32, [TRACK_EVIDENCE] = 4};

struct wanted_thread {
    struct journal_thread *thread;
    struct wanted_thread *namesake; /* another with the same ids */
    ARRAY(struct time_range) ranges;
};

struct filtering {
    struct journal *journal;
    struct journal_sink sink;
    int64_t until, horizon;
    struct wanted_thread *threads;
    size_t count;
    struct map by_ids;
    ARRAY(struct time_range) for_all;
};

/* ---- Searching a thread's logs ---- */

static size_t count_until(const struct journal_log *log, int64_t time)
{
    size_t low = 0, high = log->entries.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (log->entries.items[middle].time <= time)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool switches_in(const struct journal_entry *entry)
{
    return evidence_sites[entry->site].kind == TBUS_KIND_SWITCH_IN;
}

static bool switches_out(const struct journal_entry *entry)
{
    return evidence_sites[entry->site].kind == TBUS_KIND_SWITCH_OUT;
}

/* Such a switch lies in the log of evidence. */
static bool is_polled(const struct journal_entry *entry)
{
    return entry->site == EVIDENCE_POLLED_IN || entry->site == EVIDENCE_POLLED_OUT;
}

/* The last switch up to that time, or NULL. */
static const struct journal_entry *switch_before(const struct journal_thread *thread, int64_t time)
{
    const struct journal_log *log = &thread->logs[TRACK_SWITCHES];
    size_t count = count_until(log, time);
    const struct journal_entry *exact = count > 0 ? &log->entries.items[count - 1] : NULL;
    log = &thread->logs[TRACK_EVIDENCE];
    for (size_t i = count_until(log, time); i-- > 0;) {
        const struct journal_entry *entry = &log->entries.items[i];
        if (exact && entry->time < exact->time)
            break;
        if (is_polled(entry))
            return entry;
    }
    return exact;
}

/* The first switch after that time, or NULL. */
static const struct journal_entry *switch_after(const struct journal_thread *thread, int64_t time)
{
    const struct journal_log *log = &thread->logs[TRACK_SWITCHES];
    size_t count = count_until(log, time);
    const struct journal_entry *exact =
        count < log->entries.count ? &log->entries.items[count] : NULL;
    log = &thread->logs[TRACK_EVIDENCE];
    for (size_t i = count_until(log, time); i < log->entries.count; i++) {
        const struct journal_entry *entry = &log->entries.items[i];
        if (exact && entry->time > exact->time)
            break;
        if (is_polled(entry))
            return entry;
    }
    return exact;
}

static const uint64_t *fields_of(const struct journal_entry *entry)
{
    return journal_words(entry) + tbus_operand_count(evidence_sites[entry->site].kind);
}

/* Whether another thread may be what ends this wait. Its blob starts with its frames and kind. */
static bool may_have_waker(const struct journal *journal, const struct journal_entry *wait)
{
    const uint64_t *words = journal_words(wait);
    const char *blob = (const char *)(words + journal->sites.items[wait->site].field_count);
    enum evidence_wait kind =
        evidence_find(evidence_waits, WAIT_COUNT, blob + (words[0] >> TBUS_TEXT_SIZE_SHIFT),
                      fields_of(wait)[WAIT_FIELD_KIND] >> TBUS_TEXT_SIZE_SHIFT);
    return kind != WAIT_TIMER && kind != WAIT_DISK && kind != WAIT_PAGE_FAULT &&
           kind != WAIT_STOPPED;
}

/* ---- What is wanted ---- */

static void add_range(struct wanted_thread *wanted, struct time_range time, bool starts_running)
{
    const struct journal_entry *first = switch_before(wanted->thread, time.from);
    /* A thread that never switches would otherwise keep all its samples. */
    if (first && (!starts_running || is_polled(first)))
        time.from = first->time;
    *array_push(&wanted->ranges) = time;
}

static void want(struct filtering *filtering, struct thread_range range, int depth);

/* `ids` are a pid and a tid. */
static void want_named(struct filtering *filtering, const uint64_t *ids, struct time_range time,
                       int depth)
{
    struct thread_range range = {
        .pid = (uint32_t)ids[0], .tid = (uint32_t)(ids[1] ? ids[1] : ids[0]), .time = time};
    if (time.from < time.to && depth < LONGEST_CHAIN)
        want(filtering, range, depth + 1);
}

/*
 * Wants whoever a thread waited for in the part `time` of a blocked state: each holder from when
 * it was seen, and otherwise the waker. Returns whether a waker that is not yet known would matter.
 */
static bool follow_wait(struct filtering *filtering, const struct journal_thread *thread,
                        struct time_range state, struct time_range time, int depth)
{
    const struct journal_log *log = &thread->logs[TRACK_EVIDENCE];
    const struct journal_entry *wait = NULL;
    const uint64_t *other = NULL;
    for (size_t i = count_until(log, state.from - 1);
         i < log->entries.count && log->entries.items[i].time <= state.to; i++) {
        const struct journal_entry *entry = &log->entries.items[i];
        if (entry->site == EVIDENCE_WAKEUP && !other)
            other = &fields_of(entry)[WAKEUP_FIELD_WAKER_PID];
        if (entry->site != EVIDENCE_WAIT || (wait && entry->time >= time.to))
            continue;
        if (other && entry->time > time.from) {
            want_named(filtering, other, (struct time_range){time.from, entry->time}, depth);
            time.from = entry->time;
        }
        wait = entry;
        other = &fields_of(wait)[WAIT_FIELD_HOLDER_PID];
        other = *other ? other : NULL;
    }
    if (other)
        want_named(filtering, other, time, depth);
    return !other && (!wait || may_have_waker(filtering->journal, wait));
}

static void follow_waits(struct filtering *filtering, const struct journal_thread *thread,
                         struct time_range time, int depth)
{
    int64_t end = MIN(time.to, filtering->until);
    for (int64_t at = time.from; at < end;) {
        const struct journal_entry *first = switch_before(thread, at);
        const struct journal_entry *next = switch_after(thread, at);
        int64_t next_at = next ? next->time : INT64_MAX;
        bool blocked = first && switches_out(first) && !journal_words(first)[0];
        if (blocked && next_at - SHORTEST_WAIT_FOLLOWED >= first->time) {
            struct time_range part = {at, MIN(next_at, time.to)};
            bool lacks_waker = follow_wait(filtering, thread,
                                           (struct time_range){first->time, next_at}, part, depth);
            if (lacks_waker && !next && time.to >= filtering->horizon - RECENT)
                *array_push(&filtering->for_all) = (struct time_range){at, end};
        }
        at = next_at;
    }
}

static void want(struct filtering *filtering, struct thread_range range, int depth)
{
    if (range.time.from > filtering->until)
        return;
    struct time_range due = {range.time.from, MIN(range.time.to, filtering->until)};
    /* With --sched the switches of every thread are what the user has asked for. */
    if (depth == 0 && (range.tid == 0 || filtering->journal->settings->sched)) {
        *array_push(&filtering->for_all) = due;
        return;
    }
    for (struct wanted_thread *wanted = map_get(&filtering->by_ids, range.pid, range.tid); wanted;
         wanted = wanted->namesake) {
        add_range(wanted, due, range.starts_running);
        follow_waits(filtering, wanted->thread, range.time, depth);
    }
}

static int earlier_range_first(const void *a, const void *b)
{
    int64_t left = ((const struct time_range *)a)->from;
    int64_t right = ((const struct time_range *)b)->from;
    return COMPARE(left, right);
}

/* Sorts the ranges and joins those that overlap. Returns how many are left. */
static size_t join_ranges(struct time_range *ranges, size_t count)
{
    if (count == 0)
        return 0;
    qsort(ranges, count, sizeof *ranges, earlier_range_first);
    size_t last = 0;
    for (size_t i = 1; i < count; i++) {
        if (ranges[i].from <= ranges[last].to)
            ranges[last].to = MAX(ranges[last].to, ranges[i].to);
        else
            ranges[++last] = ranges[i];
    }
    return last + 1;
}

/* ---- Storing it ---- */

/* Lets go of a log's events before that time, unless they are cheaper to store. */
static void omit_before(struct journal *journal, struct journal_thread *thread,
                        enum journal_track track, int64_t time)
{
    struct journal_log *log = &thread->logs[track];
    size_t count = count_until(log, time - 1);
    bool in_gap = log->stored < log->passed;
    size_t stored = in_gap ? 0 : MIN(log->stored - log->passed, count);
    if (!in_gap && count - stored <= cheaper_than_a_gap[track])
        count = stored;
    log->omitted += count - stored;
    journal_pass(journal, log, count);
}

static void store(struct filtering *filtering, struct journal_thread *thread,
                  enum journal_track track, int64_t until)
{
    filtering->sink.store(filtering->sink.context, thread, track, MIN(until, filtering->horizon));
}

static void store_range(struct filtering *filtering, struct journal_thread *thread,
                        struct time_range time)
{
    const struct journal_entry *first = switch_before(thread, time.from);
    int64_t first_switch = first ? first->time : time.from;
    int64_t until[] = {[TRACK_SWITCHES] = time.to, [TRACK_EVIDENCE] = time.to};
    const struct journal_entry *last = switch_before(thread, time.to);
    const struct journal_entry *next = switch_after(thread, time.to);
    if (last && switches_out(last)) {
        /* The wake-up, and who had the CPU, come at the end of the state. */
        until[TRACK_EVIDENCE] = next ? next->time : filtering->horizon;
        until[TRACK_SWITCHES] = next ? next->time : time.to;
        next = next ? switch_after(thread, next->time) : NULL;
    }
    if (next)
        until[is_polled(next) ? TRACK_EVIDENCE : TRACK_SWITCHES] = next->time;

    omit_before(filtering->journal, thread, TRACK_SWITCHES, first_switch);
    omit_before(filtering->journal, thread, TRACK_EVIDENCE, time.from);
    store(filtering, thread, TRACK_SWITCHES, until[TRACK_SWITCHES]);
    store(filtering, thread, TRACK_EVIDENCE, until[TRACK_EVIDENCE]);
}

/* Stores the switch out that had not happened yet when the last range was stored. */
static void complete_last_run(struct filtering *filtering, struct journal_thread *thread)
{
    const struct journal_log *log = &thread->logs[TRACK_SWITCHES];
    size_t stored = log->stored > log->passed ? log->stored - log->passed : 0;
    if (stored > 0 && stored < log->entries.count && switches_in(&log->entries.items[stored - 1]))
        store(filtering, thread, TRACK_SWITCHES, log->entries.items[stored].time);
}

/* Keeps the state that the thread is in, whether or not it has been stored. */
static void omit_past_states(struct filtering *filtering, struct journal_thread *thread)
{
    const struct journal_entry *current = switch_before(thread, filtering->until);
    int64_t since = current ? current->time : 0;
    omit_before(filtering->journal, thread, TRACK_SWITCHES, since);
    const struct journal_log *log = &thread->logs[TRACK_EVIDENCE];
    size_t count = count_until(log, filtering->until);
    if (count > MOST_OF_ONE_STATE)
        since = MAX(since, log->entries.items[count - MOST_OF_ONE_STATE].time);
    omit_before(filtering->journal, thread, TRACK_EVIDENCE, since);
}

/* A stream that was never begun needs no end. */
static void end_log(struct filtering *filtering, struct journal_thread *thread,
                    enum journal_track track)
{
    struct journal_log *log = &thread->logs[track];
    if (log->most_stored > 0) {
        omit_before(filtering->journal, thread, track, INT64_MAX);
        store(filtering, thread, track, INT64_MAX);
    }
    journal_pass(filtering->journal, log, log->entries.count);
    log->end_stored = true;
}

static void filter_thread(struct filtering *filtering, struct wanted_thread *wanted)
{
    struct journal_thread *thread = wanted->thread;
    int64_t ended_at = thread->identity.ended_at;
    for (size_t i = 0; i < filtering->for_all.count; i++)
        if (!ended_at || ended_at >= filtering->for_all.items[i].from)
            add_range(wanted, filtering->for_all.items[i], false);
    complete_last_run(filtering, thread);
    size_t count = join_ranges(wanted->ranges.items, wanted->ranges.count);
    for (size_t i = 0; i < count; i++)
        store_range(filtering, thread, wanted->ranges.items[i]);
    free(wanted->ranges.items);
    if (ended_at && ended_at <= filtering->until) {
        end_log(filtering, thread, TRACK_SWITCHES);
        end_log(filtering, thread, TRACK_EVIDENCE);
    } else {
        omit_past_states(filtering, thread);
    }
}

static void list_threads(struct filtering *filtering)
{
    const struct journal *journal = filtering->journal;
    filtering->threads = xcalloc(journal->threads.count, sizeof *filtering->threads);
    for (size_t i = 0; i < journal->threads.count; i++) {
        struct journal_thread *thread = journal->threads.items[i];
        if (thread == &journal->kernel_thread || !journal_wants(journal, thread, TRACK_SWITCHES))
            continue;
        uint32_t pid = thread->process->identity.pid, tid = thread->identity.tid;
        struct wanted_thread *wanted = &filtering->threads[filtering->count++];
        wanted->thread = thread;
        wanted->namesake = map_get(&filtering->by_ids, pid, tid);
        map_put(&filtering->by_ids, pid, tid, wanted);
    }
}

void journal_filter(struct journal *journal, const struct time_filter *filter,
                    struct time_range time, struct journal_sink sink)
{
    struct filtering filtering = {
        .journal = journal, .sink = sink, .until = time.to, .horizon = journal->horizon};
    list_threads(&filtering);
    for (size_t i = 0; i < filter->count; i++)
        if (filter->ranges[i].time.to >= time.from)
            want(&filtering, filter->ranges[i], 0);
    filtering.for_all.count = join_ranges(filtering.for_all.items, filtering.for_all.count);
    for (size_t i = 0; i < filtering.count; i++)
        filter_thread(&filtering, &filtering.threads[i]);
    map_free(&filtering.by_ids);
    free(filtering.for_all.items);
    free(filtering.threads);
}
