#include "writerd/kernel/kallsyms.h"

#include <linux/perf_event.h>
#include <stdio.h>
#include <unistd.h>

#include "common/compare.h"
#include "common/ticks.h"
#include "writerd/kernel/syscalls.h"

#define LONGEST_DELAY (200 * MILLISECOND)
#define LONGEST_IDLE_READING (2 * SECOND)

enum {
    QUESTIONS_WORTH_READING = 8
};

struct kernel_symbol {
    uint64_t address;
    size_t name;
};

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static int by_address(const void *a, const void *b)
{
    const struct kernel_symbol *first = a, *second = b;
    return COMPARE(first->address, second->address);
}

/* A line is: ADDRESS TYPE NAME. Without CAP_SYSLOG every address is 0. */
static void *read_symbols(void *context)
{
    struct kallsyms *kallsyms = context;
    FILE *file = fopen("/proc/kallsyms", "re");
    if (!file)
        return NULL;
    for (char line[1024], *rest; fgets(line, sizeof line, file);) {
        uint64_t address = strtoull(line, &rest, 16);
        if (strlen(rest) < strlen(" t x") || !strchr("tTwW", rest[1]))
            continue;
        if (!address)
            break;
        const char *name = rest + strlen(" t ");
        if (starts_with(name, "__pfx_") || starts_with(name, "__cfi_"))
            continue;
        *array_push(&kallsyms->symbols) = (struct kernel_symbol){address, kallsyms->names.size};
        buffer_append(&kallsyms->names, name, strcspn(name, ".\t\n"));
        buffer_append(&kallsyms->names, "", 1);
    }
    fclose(file);
    if (kallsyms->symbols.count > 0)
        qsort(kallsyms->symbols.items, kallsyms->symbols.count, sizeof(struct kernel_symbol),
              by_address);
    return NULL;
}

static const char *name_at(const struct kallsyms *kallsyms, uint64_t address)
{
    size_t low = 0, high = kallsyms->is_read ? kallsyms->symbols.count : 0;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (kallsyms->symbols.items[middle].address > address)
            high = middle;
        else
            low = middle + 1;
    }
    return low ? (const char *)kallsyms->names.data + kallsyms->symbols.items[low - 1].name : "";
}

struct named_stack {
    const char *names[KERNEL_STACK_DEPTH]; /* innermost first */
    size_t depth;
};

/* Whether a frame starts with one of the prefixes, which end with NULL. */
static bool has_frame(const struct named_stack *stack, const char *const *prefixes)
{
    for (; *prefixes; prefixes++)
        for (size_t i = 0; i < stack->depth; i++)
            if (starts_with(stack->names[i], *prefixes))
                return true;
    return false;
}

#define HAS_FRAME(stack, ...) has_frame(stack, (const char *const[]){__VA_ARGS__, NULL})

/* A call's entry point often ends in a jump, and leaves only its helper on the stack. */
static const char *syscall_of(const struct named_stack *stack)
{
    static const char *const entries[] = {"__x64_sys_", "__arm64_sys_", "__do_sys_", "__se_sys_"};
    static const char *const helpers[] = {"ksys_", "__sys_", "do_sys_", "do_"};
    for (size_t frame = stack->depth; frame-- > 0;) {
        const char *name = stack->names[frame];
        for (size_t i = 0; i < ARRAY_SIZE(entries); i++)
            if (starts_with(name, entries[i]))
                return name + strlen(entries[i]);
        for (size_t i = 0; i < ARRAY_SIZE(helpers); i++)
            if (starts_with(name, helpers[i]) && syscall_is_named(name + strlen(helpers[i])))
                return name + strlen(helpers[i]);
    }
    return "";
}

static bool is_in_interrupt(const struct named_stack *stack)
{
    return HAS_FRAME(stack, "asm_sysvec_", "asm_common_interrupt", "fred_extint", "el0_interrupt",
                     "el1_interrupt", "el0t_64_irq", "el1h_64_irq");
}

static enum evidence_mode mode_of(const struct named_stack *stack, const char *syscall)
{
    if (is_in_interrupt(stack))
        return MODE_INTERRUPT;
    if (syscall[0] || HAS_FRAME(stack, "do_syscall_64", "entry_SYSCALL_64", "el0_svc"))
        return MODE_SYSCALL;
    if (HAS_FRAME(stack, "asm_exc_page_fault", "handle_mm_fault", "do_mem_abort"))
        return MODE_FAULT;
    return MODE_KERNEL;
}

static enum evidence_waker waker_of(const struct named_stack *stack)
{
    if (HAS_FRAME(stack, "net_rx_action")) {
        /* A packet over loopback is received within the call that sends it. */
        bool is_local = HAS_FRAME(stack, "process_backlog") &&
                        HAS_FRAME(stack, "__dev_queue_xmit") && !is_in_interrupt(stack);
        return is_local ? WAKER_TASK : WAKER_NETWORK;
    }
    if (HAS_FRAME(stack, "hrtimer_wakeup", "__hrtimer_run_queues", "call_timer_fn"))
        return WAKER_TIMER;
    return HAS_FRAME(stack, "blk_", "bio_endio") ? WAKER_DISK : WAKER_INTERRUPT;
}

static void answer(const struct kallsyms *kallsyms, const struct kallsyms_question *question)
{
    struct named_stack stack = {0};
    for (size_t i = 0; i < question->depth && stack.depth < KERNEL_STACK_DEPTH; i++) {
        uint64_t address = question->callchain[i];
        if (address >= (uint64_t)PERF_CONTEXT_MAX)
            continue;
        stack.names[stack.depth] = name_at(kallsyms, address - (stack.depth > 0));
        stack.depth++;
    }
    struct kernel_path path = {.function = stack.depth ? stack.names[0] : "",
                               .syscall = syscall_of(&stack),
                               .waker = waker_of(&stack)};
    path.mode = mode_of(&stack, path.syscall);
    path.syscall = path.mode == MODE_SYSCALL ? path.syscall : "";
    question->answer(question->context, &path);
}

void kallsyms_start_reading(struct kallsyms *kallsyms)
{
    if (kallsyms->is_reading || kallsyms->is_read)
        return;
    kallsyms->is_reading = pthread_create(&kallsyms->reader, NULL, read_symbols, kallsyms) == 0;
    kallsyms->is_read = !kallsyms->is_reading;
}

/* Only root is sure to be allowed to change it back. */
static void set_policy(const struct kallsyms *kallsyms, int policy)
{
    if (kallsyms->is_reading && geteuid() == 0)
        pthread_setschedparam(kallsyms->reader, policy, &(struct sched_param){0});
}

/* The traced program is running by now, and must not lose its CPU to this. */
static void start_reading(struct kallsyms *kallsyms)
{
    if (kallsyms->is_reading)
        return;
    kallsyms_start_reading(kallsyms);
    set_policy(kallsyms, SCHED_IDLE);
}

void kallsyms_ask(struct kallsyms *kallsyms, const struct kallsyms_question *question)
{
    if (kallsyms->is_read) {
        answer(kallsyms, question);
        return;
    }
    struct kallsyms_question *queued = array_push(&kallsyms->queue);
    *queued = *question;
    queued->callchain = xmemdup(question->callchain, question->depth * sizeof(uint64_t));
    queued->context = xmemdup(question->context, question->size);
    if (question->is_urgent || kallsyms->queue.count >= QUESTIONS_WORTH_READING)
        start_reading(kallsyms);
}

int64_t kallsyms_tend(struct kallsyms *kallsyms, int64_t now, bool everything)
{
    if (kallsyms->queue.count == 0)
        return now;
    int64_t oldest = kallsyms->queue.items[0].time;
    if (now - oldest > LONGEST_DELAY)
        start_reading(kallsyms);
    if (everything || now - oldest > LONGEST_IDLE_READING)
        set_policy(kallsyms, SCHED_OTHER);
    if (kallsyms->is_reading &&
        (everything ? pthread_join : pthread_tryjoin_np)(kallsyms->reader, NULL) == 0) {
        kallsyms->is_reading = false;
        kallsyms->is_read = true;
    }
    if (!kallsyms->is_read && !everything)
        return oldest - 1;
    for (size_t i = 0; i < kallsyms->queue.count; i++) {
        struct kallsyms_question *question = &kallsyms->queue.items[i];
        answer(kallsyms, question);
        free((void *)question->callchain);
        free(question->context);
    }
    kallsyms->queue.count = 0;
    return now;
}

void kallsyms_free(struct kallsyms *kallsyms)
{
    kallsyms_tend(kallsyms, tbus_monotonic_ns(), true);
    if (kallsyms->is_reading)
        pthread_join(kallsyms->reader, NULL);
    free(kallsyms->queue.items);
    free(kallsyms->symbols.items);
    buffer_free(&kallsyms->names);
}
