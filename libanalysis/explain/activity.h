/* Questions about what one track was doing between two moments. */
#ifndef LIBANALYSIS_EXPLAIN_ACTIVITY_H
#define LIBANALYSIS_EXPLAIN_ACTIVITY_H

#include "libanalysis/explain/history.h"

/* About as long as it takes to wake a thread and hand it a message, in nanoseconds. */
#define HAND_OVER_TIME INT64_C(200000)

/* Whether a `gap` is so short beside the `work` before it that the one led straight to the next. */
static inline bool follows_at_once(int64_t gap, int64_t work)
{
    return gap <= HAND_OVER_TIME + work / 20;
}

/* The thread that ran a task most recently before `ts`. A thread is its own. May be NULL. */
struct track *thread_at(struct track *track, int64_t ts);

/* The innermost nested span at `ts`, and the one round a span; or NULL. None is back-dated. */
const struct span_record *span_at(struct track *track, int64_t ts);
const struct span_record *span_round(const struct span_record *span, int64_t ts);

/* The first nested span that starts at or after `ts`, or NULL. */
const struct span_record *span_from(struct track *track, int64_t ts);

/* The latest blocked state of a thread that starts before `to` and ends after `from`, or NULL. */
const struct state_record *last_block(struct track *track, int64_t from, int64_t to);

/* A task has the states of whichever thread runs it. */
int64_t time_in_state(struct track *track, enum part_kind kind, int64_t from, int64_t to);
int64_t time_waiting_for_cpu(struct track *track, int64_t from, int64_t to);

/* Whether a thread that waits like this may simply have nothing to do. */
bool waits_for_work(const struct state_record *state);

/* How long a thread is known to have waited for work, outside any span. */
int64_t time_idle(struct track *thread, int64_t from, int64_t to);

/* How long the trace shows a track at work: in spans or tasks that end by `ended_by`, or by its
 * state. */
int64_t time_at_work(struct track *track, int64_t from, int64_t to, int64_t ended_by);

/* The same by spans alone, counting only those that also begin from `from` on. */
int64_t time_in_new_spans(struct track *track, int64_t from, int64_t to);

struct hold_up {
    int64_t since; /* `to`, if there was none */
    enum doubt doubt;
};

/*
 * A request has waited since `from`, and a thread turns to it at `to`. This finds the stretch
 * before `to` in which the thread could not have done so: one long piece of work, or an unbroken
 * backlog.
 */
struct hold_up find_hold_up(struct track *thread, int64_t from, int64_t to);

#endif
