/*
 * A wake-up says who ended a wait, but not since when the wait was that thread's doing. These look
 * at the cases in which it was not all of it, or was more than the one state.
 */
#ifndef LIBANALYSIS_EXPLAIN_WAKERS_H
#define LIBANALYSIS_EXPLAIN_WAKERS_H

#include "libanalysis/explain/activity.h"

struct waker_verdict {
    /*
     * If set, the waker only passed on what ended this wait of its own. The earlier time is that's.
     */
    const struct state_record *relayed;
    int64_t since; /* if not 0: before this, the waker had nothing to do with the wait */
    enum doubt doubt;
};

/* For the time from `from` to the end of a `wait` that has no holder, and that `waker` ended. */
struct waker_verdict wakers_judge(const struct history *history, struct track *waiter,
                                  struct track *waker, const struct state_record *wait,
                                  int64_t from);

/*
 * A thread that times out and goes straight back to the same wait has only been polling. Returns
 * who ended the last of those waits, or NULL.
 */
const struct thread_ref *wakers_after_timeouts(const struct history *history, struct track *thread,
                                               const struct state_record *wait);

#endif
