#include "libanalysis/explain/wrappers.h"

#include <ctype.h>

/* "lock" starts a word in lock_row and LWLockAcquire, but not in read_block. */
static bool has_word(const char *name, const char *word)
{
    for (const char *at = name; (at = strcasestr(at, word)); at++)
        if (at == name || isupper((unsigned char)*at) || !isalpha((unsigned char)at[-1]))
            return true;
    return false;
}

static bool is_wrapper(const char *function, const struct code_place *place)
{
    static const char *const words[] = {"wait", "sleep", "lock", "poll", "park"};
    for (size_t i = 0; i < ARRAY_SIZE(words); i++)
        if (has_word(function, words[i]))
            return true;
    /* A function that writes may do much else, but one that is named after pwritev does not. */
    return place->syscall && strcmp(place->syscall, "read") != 0 &&
           strcmp(place->syscall, "write") != 0 && has_word(function, place->syscall);
}

/* A helper that is small enough to be inlined is likely used all over the program. */
static struct wrapped_call call_round_inlined(const struct call_stack *stack)
{
    const struct call_frame *own = &stack->frames[stack->own], *caller = own + 1;
    bool tells = own->inlined && stack->own + 1 < stack->count && caller->is_own && caller->named &&
                 strcmp(caller->function, "main") != 0;
    return (struct wrapped_call){.caller = tells ? caller->function : NULL};
}

struct wrapped_call wrapped_call_at(const struct code_place *place, const char *function)
{
    struct wrapped_call call = {0};
    if (!place || !function || function != own_function(place->stack))
        return call;
    if (!is_wrapper(function, place) && place->mode == MODE_USER)
        return call_round_inlined(place->stack);
    call.library = place->stack->library;
    if (!is_wrapper(function, place))
        return call;
    for (uint32_t i = place->stack->own + 1; i < place->stack->count && !call.caller; i++) {
        const struct call_frame *frame = &place->stack->frames[i];
        if (!frame->is_own || !frame->named || frame->function == function)
            continue;
        if (strcmp(frame->function, "main") == 0)
            break;
        if (is_wrapper(frame->function, place))
            call.outermost = frame->function;
        else
            call.caller = frame->function;
    }
    return call;
}

struct wrapped_call wrapped_call_of(const struct cause_link *link)
{
    struct wrapped_call call = wrapped_call_at(link->place, link->function);
    const struct part *holder = link->kind == PART_RUNNING ? link->part : link->part->parent;
    int64_t time = 0;
    for (const struct part *part = holder ? holder->first_child : NULL; part; part = part->next) {
        struct wrapped_call other = wrapped_call_at(part->key.place, link->function);
        if (other.library == call.library && other.outermost == call.outermost &&
            other.caller == call.caller)
            time += part->time;
    }
    return time > link->time / 2 ? call : (struct wrapped_call){0};
}
