/* The stack of open calls, where a call does not simply nest in the one before. */
#include "libbus/adapters/calls/calls.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "common/quantity.h"

#define SITE_NAME "function"

enum {
    MAX_DEPTH = 32768,
    STACK_SIZE = (MAX_DEPTH + 2) * sizeof(struct tbus_call),
    OTHER_STACK_DISTANCE = 4096, /* above the outermost call */
};

__thread struct tbus_call_stack tbus_calls __attribute__((tls_model("initial-exec")));
struct tbus_call_sites tbus_call_sites;

static pthread_key_t stack_key;

void tbus_call_start_timing(struct tbus_call *call, const uint64_t *argument)
{
    call->has_argument = argument;
    call->argument = argument ? *argument : 0;
    call->cpu = sched_getcpu();
    call->start = tbus_now();
}

void tbus_call_end_timing(const struct tbus_call *call)
{
    uint64_t end = tbus_now();
    if ((int64_t)(end - call->start) < (int64_t)tbus_call_sites.min_ticks)
        return;
    struct tbus_value values[5] = {{call->start}, {end}, {call->id}, {call->argument}};
    values[3 + call->has_argument].bits = (uint64_t)call->cpu;
    tbus_emit(tbus_call_sites.span[call->has_argument][call->cpu != sched_getcpu()], values);
}

static struct tbus_call *outermost_slot(void)
{
    return tbus_calls.last - MAX_DEPTH;
}

/* A jump out of a signal handler may have left an event half written, which blocks all others. */
static void repair_after_handler(const struct tbus_call *kept)
{
    const struct tbus_call *call = tbus_calls.top;
    while (call > kept && !call->is_handler)
        call--;
    if (call == kept)
        return;
    for (call = kept; call > outermost_slot(); call--)
        if (call->is_handler)
            return;
    tbus_thread_open(NULL);
}

static void close_skipped_calls(const struct tbus_call *kept)
{
    repair_after_handler(kept);
    while (tbus_calls.top > kept)
        tbus_calls_pop(tbus_calls.top);
}

/* Whether a hook was at work on this slot when a handler came that has since been jumped out of. */
static bool was_abandoned(const struct tbus_call *call, const struct tbus_call *caller)
{
    return call == caller && call < tbus_calls.top && call > outermost_slot() && !call->place &&
           call[1].is_handler;
}

/* Returns the innermost call that is still running, or NULL if this arrival is on another stack. */
static const struct tbus_call *find_caller(const struct tbus_arrival *arrival)
{
    const struct tbus_call *call = tbus_calls.top, *caller = call;
    if (tbus_returns_from_signal(arrival->return_address))
        return NULL;
    for (;; call--) {
        if (was_abandoned(call, caller)) {
            caller--;
            continue;
        }
        if (tbus_call_is_above(call, arrival->place))
            return caller;
        bool may_be_host =
            call->return_address == arrival->return_address && call->visit != arrival->visit;
        caller = may_be_host ? caller : call - 1;
        if (!call->changes_stack && call - 1 != outermost_slot())
            continue;
        bool far = arrival->place - call->place > OTHER_STACK_DISTANCE;
        return far && !may_be_host && tbus_calls.top < tbus_calls.last ? NULL : caller;
    }
}

/* A thread's first call is set-up. Calls that it makes itself go untraced, as do all if it fails.
 */
static bool make_stack(void)
{
    static __thread bool under_way __attribute__((tls_model("initial-exec")));
    /* Acquire: the partner is the store in tbus_calls_start(). */
    if (under_way || !atomic_load_explicit(&tbus_call_sites.begin, memory_order_acquire))
        return false;
    int saved_errno = errno;
    under_way = true;
    struct tbus_call *slots = mmap(NULL, STACK_SIZE, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (slots != MAP_FAILED) {
        madvise(slots, STACK_SIZE, MADV_NOHUGEPAGE);
        pthread_setspecific(stack_key, slots);
        tbus_calls.top = slots;
        atomic_signal_fence(memory_order_seq_cst);
        tbus_calls.last = slots + MAX_DEPTH;
        under_way = false;
    }
    errno = saved_errno;
    return tbus_calls.last;
}

/* One slot with no function stands for all the calls that are too deep. */
static void enter_beyond(const struct tbus_arrival *arrival)
{
    if (tbus_calls.top == tbus_calls.last) {
        tbus_calls.beyond = 0;
        *++tbus_calls.top = (struct tbus_call){arrival->place, 0, arrival->return_address};
    }
    tbus_calls.beyond++;
    if (!tbus_call_sites.min_ticks)
        tbus_calls_emit_begin(tbus_function_id((const void *)arrival->function), arrival->argument);
}

static void leave_beyond(uintptr_t function)
{
    if (--tbus_calls.beyond == 0)
        tbus_calls_pop(tbus_calls.top);
    if (!tbus_call_sites.min_ticks)
        tbus_emit_pair(tbus_call_sites.end, tbus_function_id((const void *)function), 0);
}

void tbus_calls_enter_slowly(struct tbus_arrival arrival)
{
    if (!tbus_calls.last && !make_stack())
        return;
    const struct tbus_call *caller = find_caller(&arrival);
    if (caller && caller != tbus_calls.top)
        close_skipped_calls(caller);
    if (tbus_calls.top < tbus_calls.last)
        tbus_calls_push(&arrival, !caller);
    else
        enter_beyond(&arrival);
}

void tbus_calls_leave_slowly(uintptr_t function, uintptr_t sp, bool frame_is_gone)
{
    struct tbus_call *call = tbus_calls.top, *own = NULL;
    if (!tbus_calls.last)
        return;
    if (call > tbus_calls.last && tbus_call_is_above(tbus_calls.last, sp - 1)) {
        leave_beyond(function);
        return;
    }
    for (bool same_stack = true; same_stack && !tbus_call_is_above(call, sp - 1); call--) {
        own = frame_is_gone && call->function == function ? call : own;
        same_stack = !call->changes_stack;
    }
    for (; !own && call > outermost_slot(); call--)
        own = call->function == function ? call : NULL;
    /* Without one, it was entered before tracing began, or its coroutine has been away. */
    if (own) {
        close_skipped_calls(own);
        tbus_calls_pop(own);
    }
}

void tbus_calls_disown(void)
{
    for (struct tbus_call *call = tbus_calls.top; tbus_calls.last && call > outermost_slot();
         call--)
        call->id = 0;
}

/* exit() and pthread_exit() return from nothing. */
__attribute__((destructor(102))) static void close_all_calls(void)
{
    while (tbus_calls.last && tbus_calls.top > outermost_slot())
        tbus_calls_pop(tbus_calls.top);
}

static void free_stack(void *slots)
{
    sigset_t all, before;
    close_all_calls();
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    tbus_calls = (struct tbus_call_stack){0};
    munmap(slots, STACK_SIZE);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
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

static struct tbus_site *new_site(enum tbus_kind kind, bool with_argument, bool with_cpu)
{
    struct tbus_field fields[5] = {{"start", TBUS_TYPE_U64}, {"end", TBUS_TYPE_U64}};
    size_t count = kind == TBUS_KIND_SPAN ? 2 : 0;
    fields[count++] = (struct tbus_field){"function", TBUS_TYPE_FUNCTION};
    if (with_argument)
        fields[count++] = (struct tbus_field){"arg1", TBUS_TYPE_U64};
    if (with_cpu)
        fields[count++] = (struct tbus_field){"began_on_cpu", TBUS_TYPE_I64};
    return tbus_site_new(kind, SITE_NAME, fields, count);
}

bool tbus_calls_start(void)
{
    struct tbus_call_sites *sites = &tbus_call_sites;
    int64_t min_duration = 0;
    if (!tbus_calls_setting("TRACEBUS_MIN_DURATION", &min_duration) ||
        pthread_key_create(&stack_key, free_stack) != 0 ||
        pthread_atfork(NULL, NULL, tbus_calls_disown) != 0 || tbus_open(NULL) != 0)
        return false;
    sites->min_ticks = min_duration ? tbus_ticks((uint64_t)min_duration) : 0;

    struct tbus_site *begin = new_site(TBUS_KIND_BEGIN, false, false);
    sites->begin_with_argument = new_site(TBUS_KIND_BEGIN, true, false);
    sites->end = new_site(TBUS_KIND_END, false, false);
    bool made = begin && sites->begin_with_argument && sites->end;
    for (int argument = 0; argument < 2; argument++) {
        for (int cpu = 0; cpu < 2; cpu++) {
            sites->span[argument][cpu] = new_site(TBUS_KIND_SPAN, argument, cpu);
            made = made && sites->span[argument][cpu];
        }
    }
    /* Release: the partner is the acquire in make_stack(). */
    atomic_store_explicit(&sites->begin, made ? begin : NULL, memory_order_release);
    return made;
}
