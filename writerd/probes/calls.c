/*
 * A call is known by the stack pointer at its entry and by its return address, and only an exit
 * with the same two ends it. An exit with no such call is another caller's, or that of a call that
 * began before we looked, and is ignored. A hit further up the stack shows that longjmp() or an
 * exception has left the call, which then ends as cut short: incomplete, and never of a wrong
 * length.
 *
 * Two USDT probes may lie in different functions, so an end closes the innermost begin of its span.
 * A second begin nests in the first only if it is deeper on the stack, and else cuts the first
 * short.
 */
#include "writerd/probes/calls.h"

#include <string.h>

struct open_call {
    uint32_t first_site;
    bool is_usdt;
    bool has_escaped;
    uint64_t stack_pointer, return_address;
    int64_t began;
};

enum {
    DEEPEST_NESTING = 4096, /* deeper calls get no span */
};

static struct extension_event event_at(const struct probe_hit *hit, uint32_t site)
{
    return (struct extension_event){
        .task = hit->task, .time = hit->time, .cpu = hit->cpu, .site = site};
}

static void emit_with_fields(const struct probe_hit *hit, struct observer *observer)
{
    struct extension_event event = event_at(hit, hit->first_site + probe_side(hit->role));
    event.words = hit->values.words;
    event.blob = hit->values.blob;
    event.blob_size = hit->values.blob_size;
    observer_emit(observer, &event);
}

/* Leaves `depth` spans open. */
static void cut_short(struct open_calls *calls, size_t depth, const struct probe_hit *hit,
                      struct observer *observer)
{
    while (calls->stack.count > depth) {
        const struct open_call *call = &calls->stack.items[--calls->stack.count];
        struct extension_event event = event_at(hit, call->first_site + SPAN_SITE_CUT_SHORT);
        event.words = (const uint64_t[]){true};
        observer_emit(observer, &event);
    }
}

void calls_abandon(struct open_calls *calls, const struct probe_hit *hit, struct observer *observer)
{
    cut_short(calls, 0, hit, observer);
}

static bool is_on_stack(const struct open_call *call, const struct probe_values *now)
{
    return call->stack_pointer == now->stack_pointer ? call->return_address == now->return_address
                                                     : call->stack_pointer > now->stack_pointer;
}

/* The depth of the outermost call that the stack no longer has, or else the number of spans. */
static size_t first_dead(const struct open_calls *calls, const struct probe_values *now)
{
    size_t depth = calls->stack.count;
    for (size_t i = depth; i-- > 0;) {
        const struct open_call *call = &calls->stack.items[i];
        if (!call->is_usdt && is_on_stack(call, now))
            break;
        depth = call->is_usdt ? depth : i;
    }
    return depth;
}

static struct open_call *innermost_of_span(const struct open_calls *calls, uint32_t first_site)
{
    for (size_t i = calls->stack.count; i-- > 0;)
        if (calls->stack.items[i].first_site == first_site)
            return &calls->stack.items[i];
    return NULL;
}

static void begin_call(struct open_calls *calls, const struct probe_hit *hit,
                       struct observer *observer)
{
    const struct probe_values *values = &hit->values;
    for (const struct open_call *last; (last = innermost_of_span(calls, hit->first_site)) &&
                                       last->stack_pointer <= values->stack_pointer;) {
        if (hit->role == PROBE_REENTRY && !last->has_escaped)
            return;
        cut_short(calls, (size_t)(last - calls->stack.items), hit, observer);
    }
    if (calls->stack.count == DEEPEST_NESTING)
        return;
    *array_push(&calls->stack) = (struct open_call){.first_site = hit->first_site,
                                                    .is_usdt = hit->is_usdt,
                                                    .stack_pointer = values->stack_pointer,
                                                    .return_address = values->return_address,
                                                    .began = hit->time};
    emit_with_fields(hit, observer);
}

/* An end that is not the innermost names its begin, and has no room for fields. */
static void end_call(struct open_calls *calls, struct open_call *call, const struct probe_hit *hit,
                     struct observer *observer)
{
    size_t above = (size_t)(calls->stack.items + --calls->stack.count - call);
    if (above == 0) {
        emit_with_fields(hit, observer);
        return;
    }
    struct extension_event event = event_at(hit, hit->first_site + SPAN_SITE_BEGIN);
    event.names_begin = true;
    event.words = (const uint64_t[]){(uint64_t)call->began & TBUS_STAMP_MASK};
    observer_emit(observer, &event);
    memmove(call, call + 1, above * sizeof *call);
}

void calls_take(struct open_calls *calls, const struct probe_hit *hit, struct observer *observer)
{
    cut_short(calls, first_dead(calls, &hit->values), hit, observer);
    if (probe_side(hit->role) == SIDE_BEGIN) {
        begin_call(calls, hit, observer);
        return;
    }
    struct open_call *call = innermost_of_span(calls, hit->first_site);
    if (!call || (!hit->is_usdt && call->stack_pointer != hit->values.stack_pointer))
        return;
    /* After an escape, the code that has the other probes may have been called afresh. */
    if (call->has_escaped && hit->role == PROBE_END)
        cut_short(calls, (size_t)(call - calls->stack.items), hit, observer);
    else if (hit->role == PROBE_ESCAPE)
        call->has_escaped = true;
    else
        end_call(calls, call, hit, observer);
}
