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

int samples_watch(const struct samples *samples, struct perf *perf, pid_t tid)
{
    uint32_t copy = LARGEST_STACK_COPY;
    while (copy > SMALLEST_STACK_COPY &&
           (size_t)copy * SAMPLES_PER_BUFFER > perf->buffer_sizes[CHANNEL_SAMPLES])
        copy /= 2;
    struct perf_watch faults = {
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
    struct perf_watch clock = faults;
    clock.tag = TAG_CLOCK;
    clock.attributes.config = PERF_COUNT_SW_CPU_CLOCK;
    clock.attributes.sample_period = (uint64_t)samples->period;
    if (samples->sees_kernel) {
        clock.attributes.sample_type |= PERF_SAMPLE_CALLCHAIN;
        clock.attributes.sample_max_stack = KERNEL_STACK_DEPTH;
        clock.attributes.exclude_callchain_user = 1;
    }
    struct perf_watch slow_clock = clock;
    slow_clock.tag = TAG_SLOW_CLOCK;
    slow_clock.attributes.sample_period *= SLOW_CLOCK_FACTOR;
    slow_clock.attributes.disabled = 1;
    faults.attributes.mmap = faults.attributes.mmap2 = 1; /* this one is always on */
    int watch = perf_add(perf, &faults);
    int fast_watch = watch < 0 ? watch : perf_add(perf, &clock);
    watch = fast_watch < 0 ? fast_watch : perf_add(perf, &slow_clock);
    if (watch < 0 && fast_watch > 0)
        perf_remove(perf, fast_watch);
    return watch < 0 ? watch : 0;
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

void samples_take(const struct samples *samples, struct kernel_task *task,
                  const struct perf_record *record)
{
    const struct perf_sample *sample = &record->sample;
    bool is_slow = sample->tag == TAG_SLOW_CLOCK;
    int *latest = &task->sample_watches[is_slow ? TAG_CLOCK : sample->tag];
    int watch = sample->watch - (is_slow ? SLOW_WATCH_OFFSET : 0);
    if (watch < *latest)
        return;
    *latest = watch;

    struct pending_sample pending = {.samples = samples,
                                     .task = task,
                                     .time = record->time,
                                     .period = samples->period * (is_slow ? SLOW_CLOCK_FACTOR : 1),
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
