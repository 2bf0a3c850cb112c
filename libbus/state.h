/* libbus's private state, at three lifetimes: the program's, one process's, and one thread's. */
#ifndef LIBBUS_STATE_H
#define LIBBUS_STATE_H

#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <tracebus/bus.h>

#include "shm/memory.h"

#pragma GCC visibility push(hidden)

/* Zero sizes and modes defer to the bus. */
struct tbus_config {
    struct tbus_bus bus;
    char name[sizeof((struct tbus_region *)0)->name];
    char enable[TBUS_FILTER_SIZE];
    uint64_t ring_size;
    uint64_t budget;
    enum tbus_on_full on_full;
    enum tbus_clock_source clock;
};

/* Shared by every copy of libbus in the process, and wiped by fork. */
struct tbus_identity {
    _Atomic uint64_t process;
    _Atomic uint32_t threads;
};

/* A ring as its producer knows it. It passes from a thread that has ended to a new one. */
struct tbus_ring_state {
    struct tbus_ring *ring;
    struct tbus_presence *process;
    uint64_t capacity;
    uint64_t first_chunk; /* its blocks hold `block_count` chunks from this one on */
    uint32_t block_count;
    uint32_t blocks[TBUS_RING_SLOTS]; /* as in the ring, where a wild write could reach them */
    uint64_t thread_ticks;
    uint64_t waited_ticks; /* for writerd, since the last sync */
    uint64_t fillers;      /* records that start no event: events written = head - fillers */
    uint64_t synced_dropped;
    uint64_t thread_written;
    uint64_t thread_dropped;
    uint64_t stalled_tail; /* + 1: where a wait ran out of patience */
    uint64_t frozen_for;   /* + 1: the triggers that had been served when a freeze began */
    uint64_t freeze_limit;
    uint32_t active_bit;
    uint32_t thread;
    pid_t tid;
    bool interrupted;     /* its thread ended inside an event, so `fillers` may be off */
    _Atomic bool leaving; /* its thread is in its destructors, or gone */
    char name[TBUS_THREAD_NAME_SIZE];
    char kernel_name[TBUS_KERNEL_NAME_SIZE]; /* as in a sync */
};

enum {
    TBUS_TABLE_BUCKETS = 1 << 16,
    TBUS_WATCH_DEPTH = 8,
    TBUS_SCOPE_DEPTH = 64,
    TBUS_KNOWN_MODULES = 32,
};

/* A module that is in the table and cannot be unloaded. */
struct tbus_known_module {
    uintptr_t start;
    _Atomic uintptr_t size;
    uint64_t shift; /* from an address to its code id */
};

/* In memory that fork wipes, which is how a child knows that it needs a region of its own. */
struct tbus_presence {
    uint8_t *_Atomic table; /* set last, once the region is ready */
    pthread_mutex_t setup;
    _Atomic int error; /* why there is no region: it is not tried again */
    pid_t pid;         /* set by fork(), or else with the region; a vfork() child has another */
    bool configured;   /* by a tbus_open() of this process, and not of its parent */
    struct tbus_presence *earlier; /* before libbus was opened again with other options */
    struct tbus_control *control;
    void *anchor; /* a mapping that holds the lock which shows the process to be alive */
    struct tbus_region *region;
    uint64_t size;
    uint64_t table_size;
    _Atomic uint32_t table_reserved;
    _Atomic uint32_t table_used; /* entries are claimed at least up to here */
    uint64_t table_mapped;       /* this and the next are offsets in the region */
    _Atomic uint64_t heap_mapped;
    uint64_t heap_wanted; /* bytes, were every ring to grow to its capacity */
    uint64_t sized_bytes; /* of the rings that were reserved whole */
    uint64_t spare_kept;  /* for bursts: a new thread replaces what it takes of this much */
    bool grows_in_place;  /* what is not needed yet is not mapped at all */
    uint64_t most_static_table;
    uint64_t budget;
    uint32_t ring_count;
    _Atomic uint32_t module_count;
    struct tbus_known_module modules[TBUS_KNOWN_MODULES + 1]; /* a size of 0 ends them */
    _Atomic uint32_t buckets[TBUS_TABLE_BUCKETS];             /* offsets of entries, by hash */
    struct tbus_ring_state rings[TBUS_MAX_RINGS];
};

/* A forked child inherits this. */
struct tbus_program {
    struct tbus_presence *process;
    _Atomic uint32_t opens;
    uint32_t closed_gate; /* what sites test while libbus is not open */
    bool monotonic;
    struct clock_sample opened;
    struct tbus_config config;
    struct tbus_cgroup cgroup;

    _Atomic uint64_t static_table_need;
    _Atomic uint64_t dynamic_table_need;
    struct {
        uint8_t *start;
        uint64_t table_end;
        uint32_t table_used; /* as of the last set-up */
    } mapped;                /* the latest region, which in a child is an ancestor's */
};

struct tbus_writer {
    /* What the fast paths read. `fast_table_size` is 0 if this thread cannot take them. */
    uint8_t *table; /* all but `busy` is valid only while this is the process's table */
    uint64_t fast_table_size;
    uint64_t head;
    uint64_t limit;         /* events may be written up to here with no further check */
    uintptr_t origin;       /* where position 0 would be, were the present block that long */
    struct tbus_ring *ring; /* NULL if the thread could get none */
    const volatile uint16_t *cpu;
    volatile bool busy; /* inside an event: a signal handler must keep off the ring */
    bool in_setup; /* signals are blocked, so an event comes from a libc function that we called */
    uint8_t clock_depth;  /* of calls of clock_gettime(), which the program may trace */
    uint32_t scope_depth; /* runs free: only the innermost entry is ever read */
    uint32_t scopes[TBUS_SCOPE_DEPTH]; /* checksums of the open begins; see emit.c */

    uint64_t table_size; /* 0 if the thread has no ring */
    struct tbus_ring_state *ring_state;
    uint32_t thread; /* its number, once it has a ring */
    bool wants_sync;
    uint32_t lost_ends;
    uint32_t lost_begins;
    _Atomic uint64_t flow_id;
    uint32_t watch_depth;
    struct {
        uint64_t name; /* its hash */
        uint64_t ticks;
    } watched[TBUS_WATCH_DEPTH];
};

extern struct tbus_program tbus_program;

/* writer.c. The distance from the thread pointer to the writer, or 0 if that is not fixed. */
extern intptr_t tbus_writer_offset;
struct tbus_writer *tbus_find_writer(void);
/* Stands in for the threads that can have none. It stays busy, so their events count as lost. */
extern struct tbus_writer tbus_no_writer;
/* The calling thread's id as libc knows it, which in a vfork() child is its parent thread's. */
pid_t tbus_libc_tid(void);

static inline bool tbus_writer_is_thread_local(void)
{
    return __atomic_load_n(&tbus_writer_offset, __ATOMIC_RELAXED) != 0;
}

static inline struct tbus_writer *tbus_thread_local_writer(void)
{
    return (void *)((char *)__builtin_thread_pointer() +
                    __atomic_load_n(&tbus_writer_offset, __ATOMIC_RELAXED));
}

static inline struct tbus_writer *tbus_writer(void)
{
    return __builtin_expect(tbus_writer_is_thread_local(), 1) ? tbus_thread_local_writer()
                                                              : tbus_find_writer();
}

#define tbus_self (*tbus_writer())

static inline struct tbus_presence *tbus_process(void)
{
    /* Acquire: the partner is the release in renew_process(). */
    return __atomic_load_n(&tbus_program.process, __ATOMIC_ACQUIRE);
}

/* NULL if it has no region. Ask once: another thread may reopen libbus on a new one at any time. */
static inline struct tbus_presence *tbus_ready_process(void)
{
    struct tbus_presence *process = tbus_process();
    /* Acquire: the partner is the release in tbus_region_create(). */
    return process && atomic_load_explicit(&process->table, memory_order_acquire) ? process : NULL;
}

static inline uint8_t *tbus_table(void)
{
    struct tbus_presence *process = tbus_ready_process();
    return process ? atomic_load_explicit(&process->table, memory_order_relaxed) : NULL;
}

static inline uint32_t tbus_id_in(const uint8_t *table, const struct tbus_entry *entry)
{
    return (uint32_t)((uintptr_t)entry - (uintptr_t)table) / TBUS_ENTRY_UNIT;
}

static inline uint32_t tbus_entry_id(const struct tbus_entry *entry)
{
    return tbus_id_in(tbus_table(), entry);
}

static inline bool tbus_thread_is_attached(void)
{
    const uint8_t *table = tbus_self.table;
    return table && table == tbus_table();
}

/* A flow's receiver must not be stamped before its sender. */
static inline bool tbus_stamp_is_ordered(enum tbus_kind kind)
{
    return kind == TBUS_KIND_FLOW_STEP || kind == TBUS_KIND_FLOW_END;
}

/* clock.c */
uint64_t tbus_read_monotonic(void);

static inline uint64_t tbus_read_clock(void)
{
    return tbus_program.monotonic ? tbus_read_monotonic() : tbus_counter();
}

/* For a position in the present block. */
static inline struct tbus_record *tbus_record_at(const struct tbus_writer *self, uint64_t position)
{
    return (struct tbus_record *)(self->origin + position * sizeof(struct tbus_record));
}

static inline void tbus_publish(struct tbus_writer *self, uint64_t head)
{
    self->head = head;
    /* Records first, head second. The partner is the acquire in cursor_next(). */
    atomic_store_explicit(&self->ring->head, head, memory_order_release);
}

/* config.c: merges the options and the environment. Returns 0 or -errno. */
int tbus_config_load(struct tbus_config *config, const struct tbus_options *options);

/*
 * setup.c: brackets set-up, which neither a signal nor a cancellation may leave half done. The lock
 * may be NULL. Meanwhile the libc functions that the program has wrapped emit nothing.
 */
struct tbus_setup {
    pthread_mutex_t *lock;
    uint64_t signals;
    int cancel_state;
    int saved_errno;
    bool nested;
};
void tbus_setup_begin(struct tbus_setup *setup, pthread_mutex_t *lock);
void tbus_setup_end(const struct tbus_setup *setup);
/* A system call that passes through no function that the program could have wrapped. */
long tbus_raw_syscall(long number, long first, long second, long third, long fourth);
/* Zeroed memory that a forked child sees as zero again, or NULL. */
void *tbus_map_unforked(size_t size);

/* loader.c: finds the identity, sizes the table for the loaded code. */
int tbus_survey_modules(void);
/* For a copy that is being unloaded. The last one frees the identity. */
void tbus_forget_identity(void);
extern struct tbus_identity *_Atomic tbus_identity_link;
/* Returns a note of the segment, if it has such a one, and points `*contents` at what it holds. */
const ElfW(Nhdr) * tbus_find_note(uintptr_t bias, const ElfW(Phdr) * segment, const char *name,
                                  size_t name_size, uint32_t type, const void **contents);

/* modules.c: asks the kernel, once, for what an event could not. */
void tbus_note_paths(void);

/* modules.c: enters every name so far into a new table. */
void tbus_repeat_code_names(void);

/*
 * emit.c: stores the event or counts it, whatever state the thread and the process are in.
 * `closing` is 0, or the shape bits of a scope's end.
 */
uint64_t tbus_emit_anyhow(struct tbus_site *site, uint32_t closing,
                          const struct tbus_value *values);

/* dynamic.c: reserves room for one more entry, here and in every child. This is set-up. */
void tbus_table_reserve(size_t payload_size);

/* region.c. The last two need the process's set-up lock. */
int tbus_process_attach(void);
/* For writerd this is the death of the process, so it stores the rest and frees the memory. */
void tbus_region_unmap(const struct tbus_presence *process);
int tbus_region_create(struct tbus_presence *process);
void tbus_region_grow_table(struct tbus_presence *process);

/* heap.c. This one needs the set-up lock too. */
struct tbus_ring_state *tbus_heap_add_ring(struct tbus_presence *process);
/* Set-up, but with no lock: adds to the heap's spare, as far as the bus has room. */
void tbus_heap_add_spare(struct tbus_presence *process, enum tbus_purpose purpose, uint64_t spare);
/* Takes spare memory with no lock and no system call. Returns its offset in the region, or 0. */
uint64_t tbus_heap_take(struct tbus_presence *process, uint64_t size);
/* Whether the budget lets the rings grow by this much more. */
bool tbus_heap_may_grow(const struct tbus_presence *process, uint64_t size);

/* table.c: lock-free, and safe in signal handlers. */
struct tbus_entry *tbus_table_find(uint64_t hash);
/* Returns an entry whose payload the caller fills and then publishes; NULL if there is no room. */
struct tbus_entry *tbus_table_claim(uint64_t hash, size_t payload_size);
void tbus_table_publish(struct tbus_entry *entry, uint32_t type);
uint64_t tbus_hash(uint64_t hash, const void *data, size_t size);

/* site.c: the site's entry in this process's table, added if need be; NULL if there is no room. */
struct tbus_entry *tbus_site_entry(struct tbus_site *site);
uint64_t tbus_site_hash(const struct tbus_site *site);
size_t tbus_site_payload_size(const struct tbus_site *site);

/* thread.c: tells writerd the name that the calling thread ends with. */
void tbus_note_last_name(void);
/* Whether the calling thread gets its time and its CPU without calling a function. */
bool tbus_has_fast_paths(void);
/* Gives the calling thread a ring if it can, and may repair it. Returns 0 or -errno. */
int tbus_thread_attach(bool repair);

/* ring.c: makes room for an event of that many records at the head, or returns false. */
bool tbus_ring_make_room(struct tbus_writer *self, uint32_t records);
/* What an event does if its ring is full and cannot grow; 0 means drop. */
enum tbus_on_full tbus_full_policy(void);
/* Whether a new thread could start on this ring at once; with `roomy`, on half of it. */
bool tbus_ring_is_free(const struct tbus_ring_state *ring_state, bool roomy);
/* Counts an event of this kind as lost, in the nearest place that exists. */
void tbus_count_loss(struct tbus_writer *self, enum tbus_kind kind);

/* trigger.c */
void tbus_raise_trigger(uint32_t cause);
/*
 * Times the spans of a site that a slow rule names, and returns whether this event ends a slow one.
 */
bool tbus_ends_slow_span(struct tbus_writer *self, const struct tbus_site *site,
                         const struct tbus_entry *entry, uint32_t closing,
                         const struct tbus_value *values);

#pragma GCC visibility pop

#endif
