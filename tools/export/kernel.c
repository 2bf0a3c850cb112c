/* Draws the kernel's evidence: samples, what each wait was for, and who woke whom. */
#include <xxhash.h>

#include "common/glob.h"
#include "tools/export/layout.h"

#define WAIT_LANE "waits"
#define WAKEUP_FLOW (UINT64_C(1) << 62) /* keeps their ids apart from those of programs' flows */

static uint64_t host_key(const struct tbus_thread *thread)
{
    return XXH3_64bits(thread->process->host, strlen(thread->process->host));
}

static uint64_t task_key(uint64_t pid, uint64_t tid)
{
    return pid << 32 | (uint32_t)tid;
}

void kernel_note_thread(struct layout *layout, const struct tbus_thread *thread,
                        struct thread_tracks *own)
{
    map_put(&layout->by_tid, host_key(thread), task_key(thread->process->pid, thread->tid), own);
}

void kernel_forget_thread(struct layout *layout, const struct tbus_thread *thread,
                          const struct thread_tracks *own)
{
    uint64_t host = host_key(thread), task = task_key(thread->process->pid, thread->tid);
    if (map_get(&layout->by_tid, host, task) == own)
        map_remove(&layout->by_tid, host, task);
}

static void add_text(struct layout *layout, const char *name, const char *text)
{
    if (*text)
        arguments_add_text(&layout->arguments, name, text);
}

static void add_time(struct layout *layout, const char *name, int64_t nanoseconds)
{
    if (nanoseconds)
        arguments_add_number(&layout->arguments, name, TBUS_TYPE_I64, (uint64_t)nanoseconds);
}

static void add_task(struct layout *layout, const char *name, const char *tid_name,
                     const struct named_task *task)
{
    add_text(layout, name, task->name);
    if (task->tid)
        arguments_add_number(&layout->arguments, tid_name, TBUS_TYPE_U64, task->tid);
}

static const char *describe_blocked(struct layout *layout, const struct thread_interval *interval)
{
    const struct thread_wait *wait = interval->wait;
    char **name = &layout->wait_names[wait->kind];
    if (!*name)
        *name = xasprintf("blocked: %s", evidence_waits[wait->kind]);
    add_text(layout, "syscall", wait->syscall);
    add_text(layout, "kernel_function", wait->kernel_function);
    add_text(layout, "file", wait->file);
    if (wait->address)
        arguments_add_number(&layout->arguments, "address", TBUS_TYPE_PTR, wait->address);
    add_task(layout, "holder", "holder_tid", &interval->holder);
    if (interval->woken)
        add_text(layout, "source", evidence_wakers[interval->woken_by]);
    add_task(layout, "waker", "waker_tid", &interval->waker);
    if (wait->stack.frames.count > 0)
        arguments_add_stack(&layout->arguments, &wait->stack);
    return *name;
}

static const char *describe_runnable(struct layout *layout, const struct cpu_wait *wait)
{
    if (wait->holder_count > 0) {
        add_task(layout, "holder", "holder_tid", &wait->holders[0].task);
        add_time(layout, "held", wait->holders[0].held);
    }
    add_text(layout, "cgroup", wait->cgroup);
    add_time(layout, "throttled", wait->throttled);
    return "waiting for a CPU";
}

void kernel_draw_interval(void *context, const struct thread_interval *interval,
                          const struct span *inside)
{
    struct layout *layout = context;
    struct named_period period = {
        .lane = WAIT_LANE, .start = interval->start, .end = interval->end};
    if (interval->wait)
        period.name = describe_blocked(layout, interval);
    else if (interval->cpu_wait)
        period.name = describe_runnable(layout, interval->cpu_wait);
    else if (interval->state == THREAD_STALLED)
        period.name = "stalled by tracing";
    else
        return;
    add_time(layout, "tracebus.error", interval->error);
    slices_draw_period(layout, interval->thread, &period);
}

bool kernel_shows_waits(const struct input *input)
{
    const struct input_config *config = input_config(input);
    return config->evidence &&
           (!config->filter.names ||
            tbus_filter_allows(config->filter.names, evidence_sites[EVIDENCE_WAIT].name));
}

/* An arrow needs an instant at each end. */
static void draw_wakeup(struct layout *layout, const struct tbus_event *event)
{
    const struct viewer_track *woken =
        layout_thread(layout, timeline_thread(event))->slices.tiers.items;
    uint64_t pid = tbus_event_field(event, WAKEUP_FIELD_WAKER_PID).number.u64;
    uint64_t tid = tbus_event_field(event, WAKEUP_FIELD_WAKER_TID).number.u64;
    const struct thread_tracks *own =
        tid ? map_get(&layout->by_tid, host_key(event->thread), task_key(pid, tid)) : NULL;
    const struct viewer_track *waker = own ? own->slices.tiers.items : NULL;
    struct figure figure = {.type = FIGURE_INSTANT, .ts = event->ts};
    if (waker) {
        figure.track = waker;
        figure.name = "kernel.wakes";
        figure.role = FLOW_FIRST;
        figure.flow = WAKEUP_FLOW | ++layout->wakeups;
        arguments_add_number(&layout->arguments, "woken_tid", TBUS_TYPE_U64, event->thread->tid);
        layout_draw(layout, &figure);
        figure.role = FLOW_LAST;
    }
    figure.track = woken;
    figure.name = event->site->name;
    arguments_add_fields(&layout->arguments, event);
    layout_draw(layout, &figure);
    if (layout->viewer->woke)
        layout->viewer->woke(layout->viewer, event, woken, waker);
}

bool kernel_draw_event(struct layout *layout, const struct tbus_event *event)
{
    enum evidence_site site = evidence_site_of(event);
    if (site == EVIDENCE_WAKEUP) {
        draw_wakeup(layout, event);
        return true;
    }
    if (site == EVIDENCE_SAMPLE && layout->viewer->sampled) {
        const struct viewer_track *track =
            layout_thread(layout, timeline_thread(event))->slices.tiers.items;
        layout->viewer->sampled(layout->viewer, event, track,
                                sample_stack(&layout->sample, layout->input, event));
        return true;
    }
    /* These are part of the waits. */
    return site == EVIDENCE_WAIT || site == EVIDENCE_CPU_HOLDER || site == EVIDENCE_THROTTLE;
}
