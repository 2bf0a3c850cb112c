/* Puts the kernel's reasons on the interval that is going on; common/evidence.h defines them. */
#include "libanalysis/run.h"

enum evidence_site evidence_site_of(const struct tbus_event *event)
{
    const struct tbus_site_info *site = event->site;
    bool from_kernel =
        site->evidence || tbus_kind_traits(event->kind)->family == TBUS_FAMILY_SWITCH;
    uint32_t operands = tbus_operand_count(event->kind);
    for (enum evidence_site i = EVIDENCE_SITE_COUNT; from_kernel && i-- > 0;) {
        const struct evidence_definition *known = &evidence_sites[i];
        if (known->kind != event->kind || strcmp(known->name, site->name) != 0)
            continue;
        /* A later release may have added fields. */
        uint32_t count = 0;
        const struct tbus_field *fields = known->fields + operands;
        while (fields[count].name && count < site->field_count &&
               fields[count].type == site->fields[count].type)
            count++;
        if (!fields[count].name)
            return i;
    }
    return EVIDENCE_SITE_COUNT;
}

static uint64_t number_at(const struct tbus_event *event, size_t field)
{
    return tbus_event_field(event, field).number.u64;
}

static int64_t duration_at(const struct tbus_event *event, size_t field)
{
    return at_least(0, (int64_t)number_at(event, field));
}

static void copy_text(char *to, size_t size, const struct tbus_event *event, size_t field)
{
    struct tbus_field_value value = tbus_event_field(event, field);
    size = value.size < size ? value.size : size - 1;
    if (size > 0)
        memcpy(to, value.data, size);
    to[size] = '\0';
}

static unsigned choice_at(const struct tbus_event *event, size_t field, const char *const *table,
                          unsigned count)
{
    struct tbus_field_value value = tbus_event_field(event, field);
    return evidence_find(table, count, value.data, value.size);
}

/* The three fields pid, tid and name, from `field` on. */
static struct named_task task_at(const struct tbus_event *event, size_t field)
{
    struct named_task task = {.pid = (uint32_t)number_at(event, field),
                              .tid = (uint32_t)number_at(event, field + 1)};
    copy_text(task.name, sizeof task.name, event, field + 2);
    return task;
}

void evidence_read_switch(struct thread_interval *interval, const struct tbus_event *event)
{
    if (event->site->field_count == 0)
        return;
    enum evidence_site site = evidence_site_of(event);
    if (site == EVIDENCE_POLLED_IN || site == EVIDENCE_POLLED_OUT) {
        interval->error = at_least(1, duration_at(event, POLLED_FIELD_ERROR));
    } else if (site == EVIDENCE_SWITCH_OUT_BY && interval->preempted) {
        interval->ran_next.tid = (uint32_t)number_at(event, SWITCH_FIELD_BY_TID);
        copy_text(interval->ran_next.name, sizeof interval->ran_next.name, event, SWITCH_FIELD_BY);
    }
}

/* One allocation holds the wait and its frames. */
static struct thread_wait *read_wait(struct input *input, const struct tbus_event *event)
{
    const struct stack *stack = input_stack(input, event);
    size_t count = stack->frames.count;
    struct thread_wait *wait = xcalloc(1, sizeof *wait + count * sizeof(struct code_frame));
    wait->kind = choice_at(event, WAIT_FIELD_KIND, evidence_waits, WAIT_COUNT);
    copy_text(wait->syscall, sizeof wait->syscall, event, WAIT_FIELD_SYSCALL);
    copy_text(wait->kernel_function, sizeof wait->kernel_function, event,
              WAIT_FIELD_KERNEL_FUNCTION);
    copy_text(wait->file, sizeof wait->file, event, WAIT_FIELD_FILE);
    wait->address = number_at(event, WAIT_FIELD_ADDRESS);
    wait->stack = (struct stack){.frames = {(struct code_frame *)(wait + 1), count, count},
                                 .cut = stack->cut};
    if (count > 0)
        memcpy(wait + 1, stack->frames.items, count * sizeof(struct code_frame));
    return wait;
}

static void note_wait(struct span_run *run, struct thread_model *thread,
                      const struct tbus_event *event)
{
    struct thread_status *status = &thread->status;
    if (status->current.state != THREAD_BLOCKED)
        return;
    if (status->current.wait)
        status_hold_until(run, thread, event->ts); /* the holder has changed */
    struct thread_wait *wait = read_wait(run->input, event);
    status->current.wait = *array_push(&status->waits) = wait;
    status->current.holder = task_at(event, WAIT_FIELD_HOLDER_PID);
}

static void wake(struct span_run *run, struct thread_model *thread, int64_t ts)
{
    struct thread_interval *current = &thread->status.current;
    int64_t error = current->error;
    current->woken = true;
    status_enter_state(run, thread, THREAD_RUNNABLE, ts, -1);
    current->error = error;
}

static void note_wakeup(struct span_run *run, struct thread_model *thread,
                        const struct tbus_event *event)
{
    struct thread_interval *current = &thread->status.current;
    if (current->state != THREAD_BLOCKED)
        return;
    current->woken_by = choice_at(event, WAKEUP_FIELD_SOURCE, evidence_wakers, WAKER_COUNT);
    current->waker = task_at(event, WAKEUP_FIELD_WAKER_PID);
    wake(run, thread, event->ts);
}

/* The wait for a CPU that ends at this event, or NULL. Its length dates a missing wake-up. */
static struct cpu_wait *wait_for_cpu(struct span_run *run, struct thread_model *thread,
                                     const struct tbus_event *event, size_t waited_field)
{
    struct thread_interval *current = &thread->status.current;
    int64_t waited = duration_at(event, waited_field);
    if (current->state == THREAD_BLOCKED)
        wake(run, thread, event->ts - at_most(event->ts - current->start, waited));
    if (current->state != THREAD_RUNNABLE)
        return NULL;
    if (!current->cpu_wait)
        current->cpu_wait = *array_push(&thread->status.waits) =
            xcalloc(1, sizeof(struct cpu_wait));
    struct cpu_wait *wait = (struct cpu_wait *)current->cpu_wait;
    wait->waited = waited;
    return wait;
}

static void note_cpu_holder(struct span_run *run, struct thread_model *thread,
                            const struct tbus_event *event)
{
    struct cpu_wait *wait = wait_for_cpu(run, thread, event, CPU_HOLDER_FIELD_WAITED);
    if (wait && wait->holder_count < ARRAY_SIZE(wait->holders))
        wait->holders[wait->holder_count++] =
            (struct cpu_holder){.task = task_at(event, CPU_HOLDER_FIELD_PID),
                                .held = duration_at(event, CPU_HOLDER_FIELD_HELD)};
}

static void note_throttle(struct span_run *run, struct thread_model *thread,
                          const struct tbus_event *event)
{
    struct cpu_wait *wait = wait_for_cpu(run, thread, event, THROTTLE_FIELD_WAITED);
    if (!wait)
        return;
    wait->throttled = duration_at(event, THROTTLE_FIELD_THROTTLED);
    wait->quota = duration_at(event, THROTTLE_FIELD_QUOTA);
    wait->period = duration_at(event, THROTTLE_FIELD_PERIOD);
    copy_text(wait->cgroup, sizeof wait->cgroup, event, THROTTLE_FIELD_CGROUP);
}

void evidence_note(struct span_run *run, struct thread_model *thread,
                   const struct tbus_event *event)
{
    enum evidence_site site = evidence_site_of(event);
    if (site == EVIDENCE_WAIT)
        note_wait(run, thread, event);
    else if (site == EVIDENCE_WAKEUP)
        note_wakeup(run, thread, event);
    else if (site == EVIDENCE_CPU_HOLDER)
        note_cpu_holder(run, thread, event);
    else if (site == EVIDENCE_THROTTLE)
        note_throttle(run, thread, event);
}
