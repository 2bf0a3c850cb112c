/*
 * Finds the calling thread's writer.
 *
 * In libbus.so and in an executable it is thread-local, at a fixed distance from the thread
 * pointer. A static copy in a shared library can use neither kind of thread-local storage: the
 * initial-exec kind stops a plugin with large variables of its own from loading, and the dynamic
 * kind calls malloc() at the first touch, which may be in a signal handler. Such a copy keeps its
 * writers in a hash table by thread id instead, and leaves nothing behind in any thread.
 */
#include <dlfcn.h>
#include <errno.h>
#include <sys/syscall.h>

#include "libbus/state.h"
#include "libbus/unload.h"

intptr_t tbus_writer_offset;
struct tbus_writer tbus_no_writer = {.busy = true};

static pthread_t (*libc_self)(void) = pthread_self;
static int (*libc_cpu_clock)(pthread_t, clockid_t *) = pthread_getcpuclockid;

pid_t tbus_libc_tid(void)
{
    /* The id of a thread's CPU clock is the only public form of the id that libc has stored. */
    clockid_t clock = 0;
    libc_cpu_clock(libc_self(), &clock);
    return ~(clock >> 3);
}

static struct tbus_writer *use_thread_local(struct tbus_writer *writer)
{
    intptr_t offset = (intptr_t)writer - (intptr_t)__builtin_thread_pointer();
    __atomic_store_n(&tbus_writer_offset, offset, __ATOMIC_RELAXED);
    return writer;
}

#ifdef TBUS_SHARED_LIBRARY

struct tbus_writer *tbus_find_writer(void)
{
    static __thread struct tbus_writer writer __attribute__((tls_model("initial-exec")));
    return use_thread_local(&writer);
}

#else

enum {
    SLOTS = 2048,
    RETRY_TICKS = 1 << 26,
    PROBES = 64, /* the slots that one thread may have */
};

/* A slot is never emptied, but passes to a new thread once its own has ended. */
static _Atomic pid_t tids[SLOTS];
static struct slot {
    void *thread_pointer;
    _Atomic uint64_t full_at; /* ticks when a search from here last found no room */
    struct tbus_writer writer;
} slots[SLOTS];

static bool in_library;

/* The library may wrap and trace the very functions by which its events find their writer. */
__attribute__((constructor(101))) static void find_libc(void)
{
    in_library = !tbus_is_in_executable();
    if (!in_library)
        return;
    void *self = dlsym(RTLD_NEXT, "pthread_self"),
         *clock = dlsym(RTLD_NEXT, "pthread_getcpuclockid");
    if (self && clock) {
        libc_self = self;
        libc_cpu_clock = clock;
    }
}

/* Not inlined, so that the variable's address is computed only where the linker has fixed it. */
__attribute__((noinline)) static struct tbus_writer *writer_in_executable(void)
{
    static __thread struct tbus_writer writer;
    return use_thread_local(&writer);
}

static struct tbus_writer *reset(struct slot *slot)
{
    slot->writer = (struct tbus_writer){0};
    slot->thread_pointer = __builtin_thread_pointer();
    return &slot->writer;
}

/* An earlier thread may have had this id, and this stack too. Its ring may have passed on since. */
static bool is_stale(const struct slot *slot)
{
    const struct tbus_writer *writer = &slot->writer;
    return slot->thread_pointer != __builtin_thread_pointer() ||
           (writer->thread && writer->ring_state->thread != writer->thread);
}

static struct tbus_writer *claim_slot(pid_t tid)
{
    if (!in_library && tbus_is_in_executable())
        return writer_in_executable();
    _Atomic uint64_t *full_at = &slots[(unsigned)tid % SLOTS].full_at;
    if (tbus_counter() - atomic_load(full_at) < RETRY_TICKS)
        return &tbus_no_writer;
    long pid = tbus_raw_syscall(SYS_getpid, 0, 0, 0, 0);
    for (unsigned i = 0; i < PROBES; i++) {
        unsigned at = ((unsigned)tid + i) % SLOTS;
        pid_t owner = atomic_load(&tids[at]);
        bool vacant = !owner || tbus_raw_syscall(SYS_tgkill, pid, owner, 0, 0) == -ESRCH;
        if (vacant && atomic_compare_exchange_strong(&tids[at], &owner, tid))
            return reset(&slots[at]);
    }
    atomic_store(full_at, tbus_counter());
    return &tbus_no_writer;
}

struct tbus_writer *tbus_find_writer(void)
{
    pid_t tid = tbus_libc_tid();
    for (unsigned i = 0; i < PROBES; i++) {
        unsigned at = ((unsigned)tid + i) % SLOTS;
        pid_t owner = atomic_load_explicit(&tids[at], memory_order_relaxed);
        if (owner == tid)
            return is_stale(&slots[at]) ? reset(&slots[at]) : &slots[at].writer;
        if (!owner)
            break;
    }
    return claim_slot(tid);
}

#endif
