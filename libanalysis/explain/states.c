#include "libanalysis/explain/states.h"

enum {
    BRIEF_PREEMPTION = 500000, /* nanoseconds for which the task that ran next is taken to stay */
};

static const struct thread_ref *task_ref(struct intern_pool *pool, const struct track *near,
                                         const struct named_task *task)
{
    if (!task->pid && !task->tid && !task->name[0])
        return NULL;
    struct thread_ref ref = {
        .thread_name = intern_bytes(pool, task->name, strnlen(task->name, sizeof task->name)),
        .host = near->thread->host,
        .pid = task->pid,
        .tid = task->tid,
    };
    return intern_bytes(pool, &ref, sizeof ref);
}

static void describe_wait(struct intern_pool *pool, const struct track *track,
                          const struct thread_interval *interval, struct state_record *state)
{
    const struct thread_wait *wait = interval->wait;
    if (wait) {
        struct code_place place = {
            .stack = intern_stack(pool, &wait->stack, false),
            .syscall = intern_text(pool, wait->syscall),
            .file = wait->file[0] == '/' ? intern_text(pool, wait->file) : NULL,
            .wait = wait->kind,
        };
        state->place = intern_bytes(pool, &place, sizeof place);
    }
    state->holder = task_ref(pool, track, &interval->holder);
    state->waker = task_ref(pool, track, &interval->waker);
    state->ended_by = interval->woken_by;
}

static double share_of(int64_t part, int64_t whole)
{
    return (double)time_min(part, whole) / (double)whole;
}

static void describe_rivals(struct intern_pool *pool, const struct thread_interval *interval,
                            struct state_record *state)
{
    struct cpu_rival *rival = memset(state->rivals, 0, sizeof state->rivals);
    const struct cpu_wait *wait = interval->cpu_wait;
    wait = wait && wait->waited > 0 ? wait : NULL;
    if (wait && wait->throttled > 0) {
        struct cpu_limit limit = {intern_text(pool, wait->cgroup), wait->quota, wait->period};
        rival->limit = intern_bytes(pool, &limit, sizeof limit);
        rival++->share = share_of(wait->throttled, wait->waited);
    }
    for (size_t i = 0; wait && i < wait->holder_count && rival < state->rivals + CPU_RIVALS_KEPT;
         i++) {
        rival->name = intern_text(pool, wait->holders[i].task.name);
        rival++->share = share_of(wait->holders[i].held, wait->waited);
    }
    if (rival == state->rivals && interval->end - state->time.start <= BRIEF_PREEMPTION) {
        rival->name = intern_text(pool, interval->ran_next.name);
        rival->share = rival->name ? 1 : 0;
    }
}

enum part_kind state_kind_of(const struct thread_interval *interval)
{
    switch (interval->state) {
    case THREAD_UNRECORDED:
        break;
    case THREAD_RUNNING:
        return PART_RUNNING;
    case THREAD_RUNNABLE:
        return interval->preempted ? PART_PREEMPTED : PART_RUNNABLE;
    case THREAD_BLOCKED:
        return PART_BLOCKED;
    case THREAD_STALLED:
        return PART_TRACING;
    case THREAD_LOST:
        return interval->events_lost ? PART_LOST : PART_OWN;
    }
    return PART_OWN;
}

void state_describe(struct state_record *state, struct intern_pool *pool, const struct track *track,
                    const struct thread_interval *interval)
{
    if (interval->state == THREAD_BLOCKED)
        describe_wait(pool, track, interval, state);
    else if (interval->state == THREAD_RUNNABLE)
        describe_rivals(pool, interval, state);
}
