/* Gives each thread a ring, and passes on the rings of threads that have ended. */
#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
#if __has_include(<sys/rseq.h>)
#include <sys/rseq.h>
#endif

#include "libbus/state.h"
#include "shm/survey.h"

static pthread_key_t exit_key;
static bool exit_key_made;

void tbus_note_last_name(void)
{
    const struct tbus_ring_state *ring_state =
        tbus_thread_is_attached() ? tbus_self.ring_state : NULL;
    if (!ring_state || !ring_state->kernel_name[0])
        return;
    struct tbus_last_name *last =
        &ring_state->ring->last_names[ring_state->thread % TBUS_LAST_NAMES];
    atomic_store(&last->thread, 0);
    tbus_raw_syscall(SYS_prctl, PR_GET_NAME, (long)last->name, 0, 0);
    /* Release: the partner is the acquire in read_last_name(). */
    atomic_store_explicit(&last->thread, ring_state->thread, memory_order_release);
}

/*
 * Only a hint: later destructors may still emit, so the ring stays ours until the thread is gone.
 */
static void note_thread_exit(void *unused)
{
    if (!tbus_thread_is_attached() || !tbus_self.ring_state)
        return;
    tbus_note_last_name();
    tbus_self.ring_state->interrupted = tbus_self.busy;
    /* Release: the partner is the acquire in find_vacant_ring(). */
    atomic_store_explicit(&tbus_self.ring_state->leaving, true, memory_order_release);
}

/*
 * Early, because setting any but a process's first 32 keys allocates. A copy in a shared library
 * makes none, so that no thread calls into it after it has been unloaded.
 */
__attribute__((constructor(101))) static void make_exit_key(void)
{
    tbus_writer();
    exit_key_made =
        tbus_writer_is_thread_local() && pthread_key_create(&exit_key, note_thread_exit) == 0;
}

/* A vfork() child has ids of its own, but what it sets up is its parent's afterwards. */
static pid_t own_tid(const struct tbus_presence *process)
{
    return getpid() == process->pid ? gettid() : tbus_libc_tid();
}

/* Where the kernel keeps this thread's CPU number up to date, or NULL. */
static const volatile uint16_t *cpu_number_address(void)
{
#if __has_include(<sys/rseq.h>)
    const struct rseq *area = (void *)((char *)__builtin_thread_pointer() + __rseq_offset);
    if (__rseq_size > 0 && (int32_t)area->cpu_id >= 0)
        return (const volatile uint16_t *)&area->cpu_id; /* its low half */
#endif
    return NULL;
}

bool tbus_has_fast_paths(void)
{
    return !tbus_program.monotonic && cpu_number_address();
}

static struct tbus_ring_state *find_vacant_ring(struct tbus_presence *process, bool roomy)
{
    for (uint32_t i = 0; i < process->ring_count; i++) {
        struct tbus_ring_state *ring_state = &process->rings[i];
        if (atomic_load_explicit(&ring_state->leaving, memory_order_acquire) &&
            tbus_ring_is_free(ring_state, roomy) &&
            (ring_state->tid == own_tid(process) ||
             (tgkill(process->pid, ring_state->tid, 0) != 0 && errno == ESRCH)))
            return ring_state;
    }
    return NULL;
}

/* Takes the ring's own word for where it stands, and makes the next event start with a sync. */
static void resume(struct tbus_writer *self, bool recount)
{
    /* Acquire: the partner is the last owner's release in tbus_publish(). */
    self->head = atomic_load_explicit(&self->ring->head, memory_order_acquire);
    if (recount) {
        const struct tbus_presence *process = self->ring_state->process;
        const uint8_t *end = (uint8_t *)process->region + atomic_load(&process->heap_mapped);
        struct tbus_ring_map map = {self->ring, self->ring_state->capacity,
                                    (uint64_t)(end - (uint8_t *)self->ring)};
        self->ring_state->fillers = self->head - tbus_ring_written(&map);
    }
    self->limit = 0;
    self->wants_sync = true;
}

/*
 * Without a name it takes the kernel's, unless that only repeats the program's: then the process's.
 */
static void take_name(struct tbus_ring_state *ring_state, const char *name)
{
    ring_state->kernel_name[0] = '\0';
    if (!name) {
        prctl(PR_GET_NAME, ring_state->kernel_name);
        bool is_own = strncmp(ring_state->kernel_name, program_invocation_short_name,
                              TBUS_KERNEL_NAME_SIZE - 1) != 0;
        name = is_own ? ring_state->kernel_name : tbus_program.config.name;
    }
    memset(ring_state->name, 0, sizeof ring_state->name);
    memcpy(ring_state->name, name, strnlen(name, sizeof ring_state->name - 1));
}

/*
 * Returns false if the sync that names the thread finds no room. The thread must then leave the
 * ring, because readers would count its losses for the ring's last thread.
 */
static bool settle_in(struct tbus_writer *self, struct tbus_ring_state *ring_state,
                      const char *name)
{
    if (!ring_state)
        return false;
    self->ring_state = ring_state;
    self->ring = ring_state->ring;
    resume(self, ring_state->interrupted);
    pid_t last_tid = ring_state->tid;
    ring_state->thread = atomic_fetch_add(&atomic_load(&tbus_identity_link)->threads, 1) + 1;
    ring_state->tid = own_tid(tbus_process());
    ring_state->thread_ticks = tbus_read_clock();
    ring_state->thread_written = self->head - ring_state->fillers;
    ring_state->thread_dropped = atomic_load(&ring_state->ring->dropped);
    take_name(ring_state, name);
    if (!tbus_ring_make_room(self, 0)) {
        ring_state->tid = last_tid;
        self->ring_state = NULL;
        self->ring = NULL;
        return false;
    }

    /* With no destructor to say when the thread ends, or how, any new thread asks the kernel. */
    ring_state->interrupted = !exit_key_made;
    atomic_store_explicit(&ring_state->leaving, !exit_key_made, memory_order_relaxed);
    if (exit_key_made)
        pthread_setspecific(exit_key, self);
    self->thread = ring_state->thread;
    self->cpu = cpu_number_address();
    return true;
}

static void attach(struct tbus_writer *self, struct tbus_presence *process, const char *name)
{
    *self = (struct tbus_writer){
        .busy = self->busy, .in_setup = true, .table = process->table, .flow_id = tbus_random_id()};
    if (settle_in(self, find_vacant_ring(process, true), name) ||
        settle_in(self, tbus_heap_add_ring(process), name) ||
        settle_in(self, find_vacant_ring(process, false), name))
        self->table_size = process->table_size;
    if (self->ring && tbus_has_fast_paths())
        self->fast_table_size = process->table_size;
}

/*
 * Keeps the spare memory from running out while there is no writerd to refill it, or before it has
 * looked. This is outside the process's lock, so that threads that start together need not queue.
 */
static void leave_spare(struct tbus_presence *process, uint64_t spare_before, bool asked)
{
    struct tbus_setup setup;
    tbus_setup_begin(&setup, NULL);
    tbus_heap_add_spare(process, TBUS_FOR_GROWTH, process->spare_kept);
    if (!tbus_lease_is_held(&tbus_program.config.bus.control->writerd))
        tbus_heap_add_spare(process, TBUS_FOR_GROWTH,
                            MIN(tbus_heap_demand(process->region), TBUS_DEFAULT_RING_SIZE));
    /* The caller of tbus_thread_open() can afford to wait, and brings what its ring may need. */
    if (asked)
        tbus_heap_add_spare(process, TBUS_FOR_IDLE, spare_before + TBUS_DEFAULT_RING_SIZE);
    tbus_setup_end(&setup);
}

/* Also serves a thread that has its ring: it is renamed, and repaired after a siglongjmp(). */
static int open_thread(const char *name, bool repair)
{
    struct tbus_writer *self = tbus_writer();
    if (self == &tbus_no_writer)
        return -ENOSPC;
    int error = tbus_process_attach();
    struct tbus_presence *process = tbus_ready_process();
    if (!process)
        return error ? error : -EAGAIN;
    struct tbus_setup setup;
    tbus_setup_begin(&setup, &process->setup);
    uint64_t spare = tbus_heap_spare(process->region);
    bool is_new = !tbus_thread_is_attached() || !self->ring;
    if (is_new) {
        attach(self, process, name);
    } else if (name || self->busy) {
        resume(self, self->busy);
        if (name)
            take_name(self->ring_state, name);
    }
    if (repair) {
        self->busy = false;
        self->clock_depth = 0;
    }
    tbus_region_grow_table(process);
    tbus_setup_end(&setup);
    if (is_new && self->ring)
        leave_spare(process, spare, repair);
    return self->ring ? 0 : -ENOSPC;
}

int tbus_thread_attach(bool repair)
{
    return open_thread(NULL, repair);
}

int tbus_thread_open(const char *name)
{
    if (atomic_load(&tbus_program.opens) == 0)
        return -ENOTCONN;
    return tbus_self.in_setup ? -EDEADLK : open_thread(name, true);
}

uint64_t tbus_flow_id(void)
{
    struct tbus_writer *self = &tbus_self;
    if (!tbus_thread_is_attached() &&
        (self->busy || self->in_setup || atomic_load(&tbus_program.opens) == 0 ||
         tbus_thread_attach(false) != 0)) {
        /* Untraced, with nothing to tell a fork by: mix the moment into every id. */
        uint64_t count = atomic_fetch_add_explicit(&self->flow_id, 1, memory_order_relaxed);
        return tbus_mix(tbus_mix(count + (uintptr_t)self) + tbus_counter()) | 1;
    }
    /* Atomic against signal handlers only. */
    uint64_t id = atomic_fetch_add_explicit(&self->flow_id, 1, memory_order_relaxed);
    return id ? id : tbus_flow_id();
}
