/*
 * The times at which each thread bears on some instances. On a busy server one slow request or
 * another is always under way, and recording every thread meanwhile would mean recording it all.
 * This needs a trace in which nothing but the kernel's evidence links threads.
 */
#ifndef LIBANALYSIS_EXPLAIN_FOCUS_H
#define LIBANALYSIS_EXPLAIN_FOCUS_H

#include "libanalysis/explain/instances.h"
#include "libanalysis/explain/waits.h"

struct focus {
    struct map threads; /* window lists, by pid and tid */
    bool reads_all;     /* the other threads may report losses or pauses */
    void *context;      /* the caller's */
};

/* Takes the instances' own threads, then the threads that those waited for, and so on. */
void focus_add(struct focus *focus, const instance_list *instances, const struct wait_graph *waits);
void focus_free(struct focus *focus);

/* Makes the focus the config's context, and lets its input leave the other threads undecoded. */
void focus_apply(struct focus *focus, struct input_config *config);

/* The focus that was applied to an input, or NULL. */
struct focus *focus_of(const struct input *input);

/* NULL if the thread never matters. */
static inline struct window_list *focus_windows(const struct focus *focus, uint32_t pid,
                                                uint32_t tid)
{
    return map_get(&focus->threads, pid, tid);
}

#endif
