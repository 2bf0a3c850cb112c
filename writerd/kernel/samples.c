#include "writerd/kernel/samples.h"

#include <asm/perf_regs.h>

#include "writerd/kernel/channels.h"
#include "writerd/kernel/unwind.h"

enum {
    FAULTS_PER_SAMPLE = 256,
    LARGEST_STACK_COPY = 16 << 10,
    SMALLEST_STACK_COPY = 8 << 10,
    SAMPLES_PER_BUFFER = 200, /* at least, if the smallest copy allows */
};

/* A sample has the registers in the order of their numbers. */
#if defined(__x86_64__)
#define REGISTERS (1ULL << PERF_REG_X86_BP | 1ULL << PERF_REG_X86_SP | 1ULL << PERF_REG_X86_IP)

static struct stack_copy copy_of(const uint64_t *registers)
{
    return (struct stack_copy){.fp = registers[0], .sp = registers[1], .pc = registers[2]};
}
#else
#define REGISTERS                                                                         \
    (1ULL << PERF_REG_ARM64_X29 | 1ULL << PERF_REG_ARM64_LR | 1ULL << PERF_REG_ARM64_SP | \
     1ULL << PERF_REG_ARM64_PC)

static struct stack_copy copy_of(const uint64_t *registers)
{
    return (struct stack_copy){
        .fp = registers[0], .link = registers[1], .sp = registers[2], .pc = registers[3]};
}
#endif

static int64_t period_of(const struct samples *samples, enum sample_tag tag)
{
    return samples->period *
           (tag == TAG_SLOW_CLOCK || tag == TAG_SLOW_CPU_CLOCK ? SLOW_CLOCK_FACTOR : 1);
}

static struct perf_watch fault_watch(const struct samples *samples, const struct perf *perf,
                                     pid_t tid)
{
    uint32_t copy = LARGEST_STACK_COPY;
    while (copy > SMALLEST_STACK_COPY &&
           (size_t)copy * SAMPLES_PER_BUFFER > perf->buffer_sizes[CHANNEL_SAMPLES])
        copy /= 2;
    return (struct perf_watch){
        .attributes = {.type = PERF_TYPE_SOFTWARE,
                       .config = PERF_COUNT_SW_PAGE_FAULTS,
                       .sample_period = FAULTS_PER_SAMPLE,
                       .sample_type = PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER,
                       .sample_regs_user = REGISTERS,
                       .sample_stack_user = copy,
                       .exclude_kernel = !samples->sees_kernel,
                       .exclude_hv = 1},
        .tid = tid,
        .channel = CHANNEL_SAMPLES,
        .tag = TAG_FAULT};
}

/* Returns the number of the watch, or -errno. Only a thread's fast clock starts enabled. */
static int add_clock(const struct samples *samples, struct perf *perf, pid_t tid,
                     enum sample_tag tag)
{
    struct perf_watch clock = fault_watch(samples, perf, tid);
    clock.tag = tag;
    clock.attributes.config = PERF_COUNT_SW_CPU_CLOCK;
    clock.attributes.sample_period = (uint64_t)period_of(samples, tag);
    clock.attributes.disabled = tag != TAG_CLOCK;
    clock.attributes.exclude_idle = tid == PERF_ALL_TASKS;
    if (samples->sees_kernel) {
        clock.attributes.sample_type |= PERF_SAMPLE_CALLCHAIN;
        clock.attributes.sample_max_stack = KERNEL_STACK_DEPTH;
        clock.attributes.exclude_callchain_user = 1;
    }
    return perf_add(perf, &clock);
}

/* This watch is always on, and so also tells of mappings. */
static int add_faults(const struct samples *samples, struct perf *perf, pid_t tid)
{
    struct perf_watch faults = fault_watch(samples, perf, tid);
    faults.attributes.mmap = faults.attributes.mmap2 = 1;
    return perf_add(perf, &faults);
}

void samples_watch_cpus(struct samples *samples, struct perf *perf)
{
    int fast = add_clock(samples, perf, PERF_ALL_TASKS, TAG_CPU_CLOCK);
    int slow = add_clock(samples, perf, PERF_ALL_TASKS, TAG_SLOW_CPU_CLOCK);
    if (fast > 0 && slow > 0 && add_faults(samples, perf, PERF_ALL_TASKS) > 0)
        samples->rates.cpu_clocks = (struct cpu_clocks){fast, slow};
}

int samples_watch(const struct samples *samples, struct perf *perf, struct kernel_task *task)
{
    pid_t tid = task->id.tid;
    bool needs_all = !samples->rates.cpu_clocks.fast_watch;
    int faults = needs_all ? add_faults(samples, perf, tid) : 0;
    if (faults < 0)
        return faults;
    int fast = add_clock(samples, perf, tid, TAG_CLOCK);
    if (fast < 0)
        return fast;
    int slow = needs_all ? add_clock(samples, perf, tid, TAG_SLOW_CLOCK) : 0;
    if (slow < 0) {
        perf_remove(perf, fast);
        return slow;
    }
    task->sample_watches[TAG_CLOCK] = fast;
    return 0;
}

struct pending_sample {
    const struct samples *samples;
    struct kernel_task *task;
    int64_t time, period;
    uint32_t cpu;
    struct unwound_stack stack;
};

static void add_sample(void *context, const struct kernel_path *path)
{
    const struct pending_sample *sample = context;
    journal_add(
        sample->samples->tasks->journal, &sample->task->journal, EVIDENCE_SAMPLE, sample->time,
        sample->cpu,
        (const struct journal_value[]){value_stack(&sample->stack), value_time(sample->period),
                                       value_text(evidence_modes[path->mode]),
                                       value_text(path->syscall), value_text(path->function)});
}

/* Several watches may sample one thread. Only its latest counts, or else the clock of its CPU. */
static bool counts_for(const struct samples *samples, struct kernel_task *task,
                       const struct perf_sample *sample)
{
    if (sample->tag == TAG_CPU_CLOCK || sample->tag == TAG_SLOW_CPU_CLOCK)
        return !sample_rates_has_own_clock(&samples->rates, task);
    bool is_slow = sample->tag == TAG_SLOW_CLOCK;
    int *latest = &task->sample_watches[is_slow ? TAG_CLOCK : sample->tag];
    int watch = sample->watch - (is_slow ? SLOW_WATCH_OFFSET : 0);
    if (watch < *latest)
        return false;
    *latest = watch;
    return true;
}

void samples_take(const struct samples *samples, struct kernel_task *task,
                  const struct perf_record *record)
{
    const struct perf_sample *sample = &record->sample;
    if (!counts_for(samples, task, sample))
        return;

    struct pending_sample pending = {.samples = samples,
                                     .task = task,
                                     .time = record->time,
                                     .period = period_of(samples, sample->tag),
                                     .cpu = record->cpu};
    if (sample->registers) {
        struct stack_copy copy = copy_of(sample->registers);
        copy.bytes = sample->stack;
        copy.size = sample->stack_size;
        unwind(samples->tasks, task, &copy, &pending.stack);
    }
    if (sample->tag == TAG_FAULT)
        journal_add(
            samples->tasks->journal, &task->journal, EVIDENCE_FAULT, record->time, record->cpu,
            (const struct journal_value[]){value_stack(&pending.stack),
                                           value_number(FAULTS_PER_SAMPLE), value_number(false)});
    else if (!sample->in_kernel)
        add_sample(&pending,
                   &(struct kernel_path){.function = "", .syscall = "", .mode = MODE_USER});
    else
        kallsyms_ask(samples->kallsyms,
                     &(struct kallsyms_question){.time = record->time,
                                                 .callchain = sample->callchain,
                                                 .depth = sample->callchain_depth,
                                                 .answer = add_sample,
                                                 .context = &pending,
                                                 .size = sizeof pending});
}
