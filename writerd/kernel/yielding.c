#include "writerd/kernel/yielding.h"

#include <sched.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/ticks.h"

#define LONGEST_TURN (30 * MICROSECOND)
#define USUAL_DELAY (2 * MILLISECOND) /* of one round */
#define LONGEST_DELAY (4 * MILLISECOND)
#define PAUSE (200 * MILLISECOND)
#define SHORT_SLICE (200 * MICROSECOND)

/* The kernel's struct sched_attr, which libc has only lately. */
struct scheduling {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t runtime, deadline, period;
};

/*
 * Since Linux 6.12 a thread that asks for short slices gets them sooner. Its share stays the same.
 */
static void set_yielding(struct yielding *yielding, bool yields)
{
    struct scheduling scheduling = {0};
    yielding->is_allowed = syscall(SYS_sched_getattr, 0, &scheduling, sizeof scheduling, 0) == 0 &&
                           scheduling.policy == (yielding->is_yielding ? SCHED_BATCH : SCHED_OTHER);
    scheduling.policy = yields ? SCHED_BATCH : SCHED_OTHER;
    scheduling.runtime = yields ? 0 : SHORT_SLICE;
    yielding->is_allowed =
        yielding->is_allowed && syscall(SYS_sched_setattr, 0, &scheduling, 0) == 0;
    yielding->is_yielding = yields && yielding->is_allowed;
}

static void note_wait(struct yielding *yielding, int64_t since)
{
    yielding->running_since = tbus_monotonic_ns();
    if (yielding->running_since > since)
        yielding->waited += yielding->running_since - since;
    if (yielding->waited <= LONGEST_DELAY)
        return;
    yielding->resumes_at = yielding->running_since + PAUSE;
    if (yielding->is_yielding)
        set_yielding(yielding, false);
}

void yielding_start(struct yielding *yielding)
{
    *yielding = (struct yielding){0};
    set_yielding(yielding, true);
}

void yielding_begin_round(struct yielding *yielding, int64_t due)
{
    yielding->waited = MAX(MIN(yielding->waited, LONGEST_DELAY) - USUAL_DELAY, 0);
    note_wait(yielding, due);
    if (yielding->is_allowed && !yielding->is_yielding &&
        yielding->running_since >= yielding->resumes_at)
        set_yielding(yielding, true);
}

void yielding_offer(struct yielding *yielding)
{
    if (!yielding->is_yielding)
        return;
    int64_t now = tbus_monotonic_ns();
    if (now - yielding->running_since < LONGEST_TURN)
        return;
    sched_yield();
    note_wait(yielding, now);
}
