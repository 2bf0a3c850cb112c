/*
 * Calls that do not simply nest in the one before, calls that are timed, and the adapters' start.
 */
#include "libbus/adapters/calls/calls.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>

#include "common/code.h"
#include "common/quantity.h"
#include "libbus/modules.h"
#include "libbus/unwind/walk.h"

#define SITE_NAME "function"

enum {
    OTHER_STACK_DISTANCE = 4096, /* above the outermost call */
    MAX_CALL_FIELDS = 6,
};

struct tbus_call_sites tbus_call_sites;
struct tbus_program_code tbus_program_code;

static void set_reads_clock(struct tbus_call *call, bool reads)
{
    atomic_signal_fence(memory_order_seq_cst);
    call->flags =
        reads ? call->flags | TBUS_CALL_READS_CLOCK : call->flags & ~TBUS_CALL_READS_CLOCK;
    atomic_signal_fence(memory_order_seq_cst);
}

/* The program may have a traced sched_getcpu() or clock_gettime(). Timing those would never end. */
void tbus_call_start_timing(struct tbus_call *call, uint64_t id)
{
    set_reads_clock(call, true);
    if (call[-1].flags & TBUS_CALL_READS_CLOCK && !(call->flags & TBUS_CALL_IS_HANDLER))
        return;
    call->cpu = (int16_t)sched_getcpu();
    call->start = tbus_now();
    set_reads_clock(call, false);
    call->id = id;
}

void tbus_call_end_timing(struct tbus_call *call, bool cut_short)
{
    set_reads_clock(call, true);
    uint64_t end = tbus_now();
    if ((int64_t)(end - call->start) < (int64_t)tbus_call_sites.min_ticks)
        return;
    bool has_argument = call->flags & TBUS_CALL_HAS_ARGUMENT, moved = call->cpu != sched_getcpu();
    struct tbus_value values[MAX_CALL_FIELDS] = {{call->start}, {end}, {call->id}};
    size_t count = 3;
    if (has_argument)
        values[count++].bits = call->argument;
    if (moved)
        values[count++].bits = (uint64_t)call->cpu;
    values[count].bits = cut_short;
    tbus_emit(tbus_call_sites.span[has_argument][moved][cut_short], values);
}

/* A jump out of a signal handler may have left an event half written, which blocks all others. */
static void repair_after_handler(const struct tbus_call_stack *stack, const struct tbus_call *kept)
{
    const struct tbus_call *call = stack->top;
    while (call > kept && !(call->flags & TBUS_CALL_IS_HANDLER))
        call--;
    if (call == kept)
        return;
    for (call = kept; call > stack->slots; call--)
        if (call->flags & TBUS_CALL_IS_HANDLER)
            return;
    tbus_thread_open(NULL);
}

static void cut_calls_within(struct tbus_call_stack *stack, const struct tbus_call *kept)
{
    repair_after_handler(stack, kept);
    while (stack->top > kept)
        tbus_calls_pop(stack, true);
}

/* Whether a hook was at work on this slot when a handler came that has since been jumped out of. */
static bool was_abandoned(const struct tbus_call_stack *stack, const struct tbus_call *call)
{
    return call < stack->top && call > stack->slots && !call->cfa &&
           call[1].flags & TBUS_CALL_IS_HANDLER;
}

/*
 * Returns the innermost call that is still running. On another stack, that is taken to be the top.
 */
static const struct tbus_call *find_caller(const struct tbus_call_stack *stack,
                                           const struct tbus_call_entry *entry, bool *changes_stack)
{
    const struct tbus_call *call = stack->top, *caller = call;
    /* A handler may be on any stack, and may have interrupted a hook. It cuts nothing short. */
    if (tbus_returns_from_signal(entry->return_address))
        return caller;
    for (;; call--) {
        if (call == caller && was_abandoned(stack, call)) {
            caller--;
            continue;
        }
        if (tbus_call_is_above(call, entry->cfa))
            return caller;
        bool may_be_host = tbus_call_may_be_host(call, entry) &&
                           (call->cfa == entry->cfa || call->flags & TBUS_CALL_INEXACT);
        caller = may_be_host ? caller : call - 1;
        if (!(call->flags & TBUS_CALL_CHANGES_STACK) && call - 1 != stack->slots)
            continue;
        bool far = entry->cfa - call->cfa > OTHER_STACK_DISTANCE;
        *changes_stack = far && !may_be_host && tbus_calls_have_room(stack);
        return *changes_stack ? stack->top : caller;
    }
}

static void enter_too_deep(struct tbus_call_stack *stack, const struct tbus_call_entry *entry)
{
    if (stack->top == stack->deepest) {
        stack->too_deep = 0;
        *++stack->top =
            (struct tbus_call){.cfa = entry->cfa, .return_address = entry->return_address};
    }
    stack->too_deep++;
    if (entry->id && !tbus_call_sites.min_ticks)
        tbus_calls_emit_begin(entry);
}

static void leave_too_deep(struct tbus_call_stack *stack, uintptr_t function)
{
    if (--stack->too_deep == 0)
        tbus_calls_pop(stack, false);
    if (!tbus_call_sites.min_ticks)
        tbus_emit_pair(tbus_call_sites.end[false], tbus_function_id((const void *)function), 0);
}

void tbus_calls_enter(struct tbus_call_stack *stack, const struct tbus_call_entry *entry)
{
    bool changes_stack = false;
    if (!tbus_calls_would_nest(stack, entry))
        cut_calls_within(stack, find_caller(stack, entry, &changes_stack));
    if (tbus_calls_have_room(stack))
        tbus_calls_push(stack, entry, changes_stack ? TBUS_CALL_CHANGES_STACK : 0);
    else
        enter_too_deep(stack, entry);
}

/*
 * The open call of that function with that CFA. Where the CFA is only a lower bound, it is the
 * outermost call that does not stand further out, or else the innermost.
 */
static const struct tbus_call *find_call(const struct tbus_call_stack *stack, uintptr_t function,
                                         uintptr_t cfa)
{
    const struct tbus_call *likeliest = NULL;
    for (const struct tbus_call *call = stack->top; call > stack->slots; call--) {
        if (likeliest && tbus_call_is_above(call, cfa))
            break;
        if (call->function == function && call->cfa == cfa)
            return call;
        if (call->function == function && call->flags & TBUS_CALL_INEXACT)
            likeliest = call;
    }
    return likeliest;
}

void tbus_calls_leave(struct tbus_call_stack *stack, uintptr_t function, uintptr_t cfa)
{
    const struct tbus_call *deepest = stack->deepest;
    if (stack->top > deepest &&
        (cfa < deepest->cfa || (cfa == deepest->cfa && function != deepest->function))) {
        leave_too_deep(stack, function);
        return;
    }
    /* There is none if it began before tracing did, or was cut short while its stack was away. */
    const struct tbus_call *call = find_call(stack, function, cfa);
    if (call) {
        cut_calls_within(stack, call);
        tbus_calls_pop(stack, false);
    }
}

void tbus_calls_disown(void)
{
    struct tbus_call_stack *stack = tbus_call_stack_find(false);
    for (struct tbus_call *call = stack ? stack->top : NULL; stack && call > stack->slots; call--)
        call->id = 0;
}

/* pthread_exit() returns from nothing. */
static void end_thread(struct tbus_call_stack *stack)
{
    while (stack->top > stack->slots)
        tbus_calls_pop(stack, false);
}

/* Walks outwards to the call's frame. Returns true if the stack shows that there is none. */
static bool is_missing(struct tbus_walk *walk, const struct tbus_call *call)
{
    struct tbus_frame_rule rule;
    if (call->flags & TBUS_CALL_INEXACT)
        return false;
    while (walk->at.sp < call->cfa)
        if (!tbus_find_rule(walk->at.pc - walk->returns, &rule) ||
            tbus_walk_step(walk, &rule) != TBUS_STEP_TAKEN)
            return false;
    return walk->at.sp != call->cfa || walk->at.pc != call->return_address;
}

/* exit() ends the calls that led to it. Others were left earlier, and no hook has run since. */
__attribute__((destructor(103))) static void end_process(void)
{
    struct tbus_call_stack *stack = tbus_call_stack_find(false);
    struct tbus_walk walk = {0};
    tbus_read_registers(&walk.at);
    while (stack && stack->top > stack->slots)
        tbus_calls_pop(stack, is_missing(&walk, stack->top));
}

bool tbus_calls_setting(const char *variable, int64_t *nanoseconds)
{
    const char *text = secure_getenv(variable);
    if (!text || !*text || tbus_parse_duration(text, nanoseconds))
        return true;
    fprintf(stderr, "tracebus: no calls are traced, as %s is no duration; give one such as 5us\n",
            variable);
    return false;
}

static bool make_site(struct tbus_site **site, enum tbus_kind kind, bool with_argument,
                      bool with_cpu, bool cut_short)
{
    struct tbus_field fields[MAX_CALL_FIELDS] = {{"start", TBUS_TYPE_U64}, {"end", TBUS_TYPE_U64}};
    size_t count = kind == TBUS_KIND_SPAN ? 2 : 0;
    fields[count++] = (struct tbus_field){"function", TBUS_TYPE_FUNCTION};
    if (with_argument)
        fields[count++] = (struct tbus_field){"arg1", TBUS_TYPE_U64};
    if (with_cpu)
        fields[count++] = (struct tbus_field){"began_on_cpu", TBUS_TYPE_I64};
    if (cut_short)
        fields[count++] = (struct tbus_field){TBUS_CUT_SHORT_FIELD, TBUS_TYPE_BOOL};
    *site = tbus_site_new(kind, SITE_NAME, fields, count);
    return *site;
}

static bool make_sites(struct tbus_call_sites *sites)
{
    bool made = make_site(&sites->begin[false], TBUS_KIND_BEGIN, false, false, false) &&
                make_site(&sites->begin[true], TBUS_KIND_BEGIN, true, false, false);
    for (int cut = 0; cut < 2; cut++) {
        made = made && make_site(&sites->end[cut], TBUS_KIND_END, false, false, cut);
        for (int argument = 0; argument < 2; argument++)
            for (int cpu = 0; cpu < 2; cpu++)
                made = made && make_site(&sites->span[argument][cpu][cut], TBUS_KIND_SPAN, argument,
                                         cpu, cut);
    }
    return made;
}

static void find_program_code(void)
{
    struct dl_find_object program;
    uintptr_t entry = getauxval(AT_ENTRY);
    uint64_t id = tbus_function_id((const void *)entry);
    if (!tbus_code_module(id) || !tbus_find_module(entry, &program))
        return;
    tbus_program_code.start = (uintptr_t)program.dlfo_map_start;
    tbus_program_code.size = (uintptr_t)program.dlfo_map_end - tbus_program_code.start;
    tbus_program_code.shift = id - entry;
}

bool tbus_calls_start(void)
{
    int64_t min_duration = 0;
    if (!tbus_calls_setting("TRACEBUS_MIN_DURATION", &min_duration) ||
        pthread_atfork(NULL, NULL, tbus_calls_disown) != 0 || tbus_open(NULL) != 0)
        return false;
    tbus_call_sites.min_ticks = min_duration ? tbus_ticks((uint64_t)min_duration) : 0;
    find_program_code();
    return make_sites(&tbus_call_sites) && tbus_call_stacks_start(end_thread);
}
