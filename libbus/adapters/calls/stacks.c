/*
 * A thread gets its stack of calls at its first traced call, and passes it on when it ends. Stacks
 * are unmapped only when a plugin that has the static adapter is unloaded.
 *
 * A pthread key leads to the stack. The shared adapter, and the static one in an executable, also
 * keep it in a thread-local variable, which is quicker. The static one in a shared library cannot,
 * for the reasons that libbus/writer.c gives.
 */
#include "libbus/adapters/calls/stacks.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "libbus/unload.h"

enum {
    USUAL_DEPTH = 32768,
    LEAST_DEPTH = 250, /* for a thread that is short of address space */
};

_Atomic intptr_t tbus_call_stack_offset;

static struct tbus_call_stack *_Atomic all_stacks;
static _Atomic bool started;
static pthread_key_t key;
static void (*on_thread_end)(struct tbus_call_stack *stack);

/* libc's own, because a hook would never return from a library's traced wrappers of them. */
static void *(*get_specific)(pthread_key_t key);
static int (*set_specific)(pthread_key_t key, const void *value);

/* Stands in while a thread's stack is made or given up, and for good if it could not get one. */
static struct tbus_call_stack untraced;

struct thread_stacks {
    struct tbus_call_stack *usable; /* first, for tbus_call_stack_at_hand() */
    struct tbus_call_stack *current;
};

#ifdef TBUS_SHARED_LIBRARY
static __thread struct thread_stacks own __attribute__((tls_model("initial-exec")));
#else
static __thread struct thread_stacks own;
#endif

/* Not inlined, so that a plugin's copy never computes the address: that may call malloc(). */
__attribute__((noinline)) static struct thread_stacks *own_stacks(void)
{
    __asm__ volatile("");
    return &own;
}

static bool is_thread_local(void)
{
    return atomic_load_explicit(&tbus_call_stack_offset, memory_order_relaxed) != 0;
}

static void set_stack(struct tbus_call_stack *stack)
{
    if (!is_thread_local()) {
        set_specific(key, stack);
        return;
    }
    own_stacks()->usable = stack == &untraced ? NULL : stack;
    own_stacks()->current = stack;
}

static size_t size_for(size_t depth)
{
    return sizeof(struct tbus_call_stack) + (depth + 2) * sizeof(struct tbus_call);
}

static size_t size_of(const struct tbus_call_stack *stack)
{
    return size_for((size_t)(stack->deepest - stack->slots));
}

static struct tbus_call_stack *map_stack(size_t depth)
{
    struct tbus_call_stack *stack = mmap(NULL, size_for(depth), PROT_READ | PROT_WRITE,
                                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (stack == MAP_FAILED)
        return NULL;
    madvise(stack, size_for(depth), MADV_NOHUGEPAGE);
    stack->top = stack->slots;
    stack->deepest = stack->slots + depth;
    return stack;
}

static struct tbus_call_stack *claim_stack(void)
{
    struct tbus_call_stack *stack = atomic_load(&all_stacks);
    for (; stack; stack = stack->next)
        if (!atomic_load(&stack->in_use) && !atomic_exchange(&stack->in_use, true))
            return stack;
    if (!(stack = map_stack(USUAL_DEPTH)) && !(stack = map_stack(LEAST_DEPTH)))
        return &untraced;
    stack->in_use = true;
    stack->next = atomic_load(&all_stacks);
    while (!atomic_compare_exchange_weak(&all_stacks, &stack->next, stack))
        continue;
    return stack;
}

TBUS_EARLY struct tbus_call_stack *tbus_call_stack_find(bool make)
{
    /* Acquire: the partner is the release in tbus_call_stacks_start(). */
    if (!atomic_load_explicit(&started, memory_order_acquire))
        return NULL;
    struct tbus_call_stack *stack = is_thread_local() ? own_stacks()->current : get_specific(key);
    if (!stack && make) {
        set_stack(&untraced);
        int saved_errno = errno;
        stack = claim_stack();
        pthread_setspecific(key, stack);
        errno = saved_errno;
        set_stack(stack);
    }
    return stack == &untraced ? NULL : stack;
}

/* A later destructor that is traced gets a stack again, and this then runs once more. */
static void give_up_stack(void *value)
{
    struct tbus_call_stack *stack = value;
    if (stack == &untraced)
        return;
    set_stack(stack); /* libc has cleared the key */
    on_thread_end(stack);
    set_stack(&untraced);
    size_t page = (size_t)getpagesize();
    if (size_of(stack) > page)
        madvise((char *)stack + page, size_of(stack) - page, MADV_DONTNEED);
    atomic_store(&stack->in_use, false);
    set_stack(NULL);
}

static bool can_be_thread_local(void)
{
#ifdef TBUS_SHARED_LIBRARY
    return true;
#else
    return tbus_is_in_executable();
#endif
}

bool tbus_call_stacks_start(void (*thread_ends)(struct tbus_call_stack *stack))
{
    on_thread_end = thread_ends;
    if (pthread_key_create(&key, give_up_stack) != 0)
        return false;
    /* Release: the partners are the acquires in tbus_call_stack_at_hand() and _find(). */
    if (can_be_thread_local()) {
        atomic_store_explicit(&tbus_call_stack_offset,
                              (intptr_t)own_stacks() - (intptr_t)__builtin_thread_pointer(),
                              memory_order_release);
    } else {
        get_specific = (void *(*)(pthread_key_t))dlsym(RTLD_NEXT, "pthread_getspecific");
        set_specific =
            (int (*)(pthread_key_t, const void *))dlsym(RTLD_NEXT, "pthread_setspecific");
    }
    atomic_store_explicit(&started, true, memory_order_release);
    return true;
}

#ifndef TBUS_SHARED_LIBRARY
/* The key's destructor must not outlive its code. This runs after the open calls have ended. */
__attribute__((destructor(102))) static void free_stacks(void)
{
    if (!tbus_is_unloading() || !atomic_exchange(&started, false))
        return;
    pthread_key_delete(key);
    for (struct tbus_call_stack *stack = atomic_load(&all_stacks), *next; stack; stack = next) {
        next = stack->next;
        munmap(stack, size_of(stack));
    }
}
#endif
