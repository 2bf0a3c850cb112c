#include "writerd/refill.h"

#include <sys/param.h>

#define CGROUP_INTERVAL SECOND /* limits change, and processes are moved */
#define BUSY_RETRY (50 * MILLISECOND)
#define IDLE_RETRY SECOND
#define CHILD_TRIAL (20 * MILLISECOND) /* most children that are short-lived are gone by then */

enum {
    STEP_SIZE = 1 << 20, /* under a millisecond, after which the rings are drained again */
    IDLE_SPARE = 16 << 20,
};

/* Adds at most `*allowance` to the spare, and subtracts that. Returns false if it was refused. */
static bool top_up(const struct refill *refill, const struct producer_set *producers,
                   const struct view *view, enum tbus_purpose purpose, uint64_t goal,
                   uint64_t *allowance)
{
    struct tbus_region *region = view->shared;
    uint64_t mapped = atomic_load(&region->heap.mapped), backed = atomic_load(&region->heap.backed);
    uint64_t end = MIN(mapped, view->size), spare = tbus_heap_spare(region);
    if (spare >= goal || backed >= end || *allowance == 0)
        return true;
    uint64_t step = MIN(MIN(goal - spare, end - backed), *allowance);
    *allowance -= step;
    struct tbus_heap_map heap = {producers->bus, &refill->cgroup, region, view_heap_start(view),
                                 end};
    return tbus_heap_refill(&heap, purpose, spare + step);
}

/* Until it has a ring, a process is backing that memory itself. */
static bool may_need_spare(const struct producer *producer)
{
    return producer->view.shared && !producer->dead && !producer->wrecked &&
           producer->view.rings_seen > 0;
}

bool refill_step(struct refill *refill, const struct producer_set *producers, int64_t now)
{
    if (now - refill->cgroup_read_at >= CGROUP_INTERVAL) {
        tbus_cgroup_find(&refill->cgroup);
        refill->cgroup_read_at = now;
    }
    uint64_t allowance = STEP_SIZE;
    const producer_list *active = &producers->active;
    for (size_t i = 0; i < active->count && now >= refill->busy_refused_until; i++) {
        const struct view *view = &active->items[i]->view;
        if (may_need_spare(active->items[i]) && !top_up(refill, producers, view, TBUS_FOR_GROWTH,
                                                        tbus_heap_demand(view->shared), &allowance))
            refill->busy_refused_until = now + BUSY_RETRY;
    }
    /* While the bus holds little, every thread may as well be ready for a burst. */
    for (size_t i = 0; i < active->count && now >= refill->idle_refused_until; i++) {
        const struct producer *producer = active->items[i];
        bool on_trial = producer->view.header.flags & TBUS_REGION_FORKED &&
                        now - producer->found_at < CHILD_TRIAL;
        if (may_need_spare(producer) && !on_trial &&
            !top_up(refill, producers, &producer->view, TBUS_FOR_IDLE, IDLE_SPARE, &allowance))
            refill->idle_refused_until = now + IDLE_RETRY;
    }
    return allowance == 0;
}
