/*
 * The one definition of a bus's shared memory: a control object, and a region for each process.
 *
 *   region:  header | table of sites and annotations | heap of rings and their blocks
 *
 * Members are grouped by who writes them. A change that an older peer would misread needs a new
 * TBUS_SHM_VERSION. Peers of different versions refuse each other, and leave the memory intact.
 */
#ifndef SHM_LAYOUT_H
#define SHM_LAYOUT_H

#include <linux/futex.h>
#include <stdatomic.h>
#include <stddef.h>

#include "common/kinds.h"
#include "common/ticks.h"

#define TBUS_SHM_VERSION 2

/* A magic number's top byte is the version, so that one store publishes both. */
#define TBUS_MAGIC(tag) ((uint64_t)TBUS_SHM_VERSION << 56 | (tag))
#define TBUS_CONTROL_MAGIC TBUS_MAGIC(UINT64_C(0x6c746373756274)) /* "tbusctl" */
#define TBUS_REGION_MAGIC TBUS_MAGIC(UINT64_C(0x6e677273756274))  /* "tbusrgn" */

#define TBUS_REGION_DISCARDED 1 /* in place of the magic: its events are accounted for */

static inline bool tbus_magic_is_of_other_version(uint64_t found, uint64_t own)
{
    return found << 8 == own << 8 && found != own;
}

#define TBUS_APART _Alignas(128) /* two cache lines, because prefetchers fetch pairs */

enum {
    TBUS_MAX_BUS_NAME = 63,
    TBUS_MAX_RINGS = 8192,
    TBUS_MIN_RING_SIZE = 32 << 10,
    TBUS_MAX_RING_SIZE = 1 << 30,
    TBUS_DEFAULT_RING_SIZE = 4 << 20,
    TBUS_MAX_TABLE_SIZE = 64 << 20,
    TBUS_FILTER_SIZE = 2048, /* with its NUL */
    TBUS_MAX_SLOW_RULES = 16,
    TBUS_KERNEL_NAME_SIZE = 16, /* of a thread, with its NUL */
    TBUS_LAST_NAMES = 64,
    TBUS_OPEN_TIMERS = 2048,
};

#define TBUS_MAX_BUDGET (UINT64_C(128) << 30)
#define TBUS_MAX_REGION_SIZE (2 * TBUS_MAX_BUDGET)

/* Bytes of an object on which OFD locks are taken. The kernel drops them with their holder. */
enum tbus_lock {
    TBUS_LOCK_OWNER = 0, /* region: its process lives, or it is being discarded; control: writerd */
    TBUS_LOCK_MAPPED = 1, /* shared: some process, perhaps a forked child, still maps it */
    TBUS_LOCK_SWEEP = 2,  /* control: leftovers are being evicted */
    TBUS_LOCK_FILTER = 3, /* control: the filter is being changed */
    TBUS_LOCK_COLLECT = 4,
    TBUS_LOCK_READING = 5, /* region, shared: a writerd reads it, so it cannot be evicted */
};

/* ---- Rings ---- */

/* An event is this, with further words and then its blob running on into the records after it. */
struct tbus_record {
    uint64_t ticks;
    uint64_t tag; /* shape, cpu << 32, blob size << 48 */
    uint64_t words[2];
};
_Static_assert(sizeof(struct tbus_record) == 32, "layout changed");

enum {
    TBUS_NO_CPU = 0xffff,
    TBUS_SHAPE_SYNC = 1, /* a struct tbus_sync */
    TBUS_SHAPE_PAD = 2,  /* the rest of the chunk is unused */
    TBUS_FIRST_SITE = 4,
};

static inline uint64_t tbus_tag(uint32_t shape, uint16_t cpu, uint16_t blob_size)
{
    return shape | (uint64_t)cpu << 32 | (uint64_t)blob_size << 48;
}

static inline uint32_t tbus_event_records(uint32_t words, uint32_t blob_size)
{
    size_t size = offsetof(struct tbus_record, words) + words * sizeof(uint64_t) + blob_size;
    return (uint32_t)((size + sizeof(struct tbus_record) - 1) / sizeof(struct tbus_record));
}

/*
 * Says whose events follow and how many came before, so that reading can start here. One begins
 * every chunk, and one follows every loss, change of thread and change of name.
 */
struct tbus_sync {
    uint64_t ticks;
    uint64_t tag;
    uint32_t thread;
    uint32_t tid;
    uint64_t written; /* counted over the ring's whole life */
    uint64_t dropped;
    uint64_t dropped_ticks;  /* when the last one was */
    uint64_t thread_written; /* those two counts when this thread took the ring */
    uint64_t thread_dropped;
    uint32_t lost_ends;           /* spans open before the loss that ended within it */
    uint32_t lost_begins;         /* spans that began within it and are still open */
    uint64_t first_dropped_ticks; /* of the first drop since the sync before */
    uint64_t stalled_ticks;       /* how long the thread waited for writerd, just before this */
    uint64_t thread_ticks;        /* when this thread took the ring */
    char kernel_name[TBUS_KERNEL_NAME_SIZE]; /* that `name` stands for; empty if the program chose
                                                it */
    char name[TBUS_THREAD_NAME_SIZE];
};

enum {
    TBUS_SYNC_RECORDS = 5
};
_Static_assert(sizeof(struct tbus_sync) == TBUS_SYNC_RECORDS * sizeof(struct tbus_record),
               "layout changed");

enum {
    TBUS_HEAP_UNIT = 4096, /* rings and blocks start at multiples of this */
    TBUS_RING_SLOTS = 32,
    TBUS_BLOCK_SIZE_BITS = 5,
};

/*
 * Positions count records and never wrap. They are cut into chunks of equal length, and no event
 * crosses from one chunk into the next. Each chunk's records lie in a block of the region's heap.
 * A block may be shorter than its chunk, and the rest of the chunk's positions are then skipped.
 *
 * A ring starts with a few small blocks. For each new chunk the producer either reuses its oldest
 * block or takes one more from the heap, until its blocks hold `capacity` records.
 */
struct tbus_ring {
    TBUS_APART uint64_t capacity; /* a power of two */
    uint64_t created_ticks;
    _Atomic uint64_t next; /* how many bytes further on the next ring is */

    /* The producer's. */
    TBUS_APART _Atomic uint64_t head; /* everything before it is finished */
    _Atomic uint64_t oldest;          /* anything before it may have been overwritten */
    _Atomic uint64_t dropped;
    _Atomic uint64_t dropped_ticks;
    _Atomic uint64_t first_dropped_ticks; /* of the first drop since the last sync */

    /* writerd's, once the events are in a segment. The counts tell its successor where to go on. */
    TBUS_APART _Atomic uint64_t tail;
    _Atomic uint64_t stored_written;
    _Atomic uint64_t stored_dropped;
    _Atomic uint32_t waiting; /* a futex: set by a producer that sleeps, cleared to wake it */
    _Atomic uint64_t stored_ticks;
    _Atomic uint64_t copied;          /* events, written or dropped, that a snapshot accounts for */
    _Atomic uint64_t skipped_written; /* the tail has passed events up to this count unstored, */
    _Atomic uint32_t skip_reason;     /* and a successor reports them lost for this reason */

    /* The producer's: the block of chunk n is at n % TBUS_RING_SLOTS. See tbus_block(). */
    TBUS_APART _Atomic uint32_t blocks[TBUS_RING_SLOTS];

    /* The kernel's names for threads as they ended, by their numbers modulo the count. */
    struct tbus_last_name {
        _Atomic uint32_t thread; /* stored last */
        char name[TBUS_KERNEL_NAME_SIZE];
    } last_names[TBUS_LAST_NAMES];
};
_Static_assert(sizeof(struct tbus_ring) == 1792, "layout changed");

static inline uint64_t tbus_chunk_records(uint64_t capacity)
{
    return capacity / 16 > 256 ? capacity / 16 : 256;
}

/* A block in one word: how many bytes after its ring it starts, and its records, a power of two. */
static inline uint32_t tbus_block(uint64_t distance, uint64_t records)
{
    return (uint32_t)(distance / TBUS_HEAP_UNIT << TBUS_BLOCK_SIZE_BITS) |
           (uint32_t)__builtin_ctzll(records);
}

static inline uint64_t tbus_block_distance(uint32_t block)
{
    return (uint64_t)(block >> TBUS_BLOCK_SIZE_BITS) * TBUS_HEAP_UNIT;
}

/* 0 for a slot that has no block. */
static inline uint64_t tbus_block_records(uint32_t block)
{
    return block ? UINT64_C(1) << block % (1U << TBUS_BLOCK_SIZE_BITS) : 0;
}

/* ---- Regions ---- */

/*
 * Entries follow one another, and a site's id is its offset in units of TBUS_ENTRY_UNIT. Claiming
 * one sets its size, so the table can be walked even past an entry whose writer died.
 */
struct tbus_entry {
    _Atomic uint32_t gate; /* what the site's macro tests; anyone may zero it */
    _Atomic uint32_t size; /* with this header; 0 ends the table */
    _Atomic uint32_t type; /* 0 until the payload is written; TBUS_ENTRY_SITE or an annotation's */
    uint32_t payload_size;
    uint64_t hash;               /* the producer's own, as is the rest */
    _Atomic uint64_t slow_ticks; /* a span longer than this is a trigger */
    uint32_t chain;
    uint8_t payload[];
};

/* A gate holds one of these, or else a shape. */
#define TBUS_GATE_ASK 0U
#define TBUS_GATE_OFF 1U
#define TBUS_GATE_WATCHED 2U /* it is on, and may raise a trigger */

/* A shape has one of these on top if the producer has a shortcut for the site's events. */
#define TBUS_GATE_ORDERED (1U << 30) /* a flow's step or end */
#define TBUS_GATE_FAST (2U << 30)    /* a bare read of the counter will do */
#define TBUS_GATE_NESTS (3U << 30)   /* the same, for a begin or an end */

enum {
    TBUS_ENTRY_UNIT = 16,
    TBUS_ENTRY_SITE = 1,
    TBUS_ENTRY_FIRST_ANNOTATION = 16, /* writerd copies these into segments unread */
    TBUS_MAX_PAYLOAD = 16 << 10,
};

/*
 * A site's payload: this, a byte for each field's type, then name, file and field names with NULs.
 */
struct tbus_site_payload {
    uint32_t line;
    uint16_t kind;
    uint16_t field_count;
};

/* Counts events that had no ring. */
struct tbus_tally {
    _Atomic uint64_t lost;
    _Atomic uint64_t ticks;       /* of the last one; 0 if unknown */
    _Atomic uint64_t stored;      /* writerd's: how many of them a segment reports */
    _Atomic uint64_t copied;      /* the same for a snapshot */
    _Atomic uint64_t first_ticks; /* of the first one that is not stored; 0 if unknown */
};

/*
 * The memory of a region's rings. These offsets in the region only grow, and used <= backed <=
 * mapped. What lies between the first two is spare: any thread may take it with no system call.
 */
struct tbus_heap {
    _Atomic uint64_t used;
    _Atomic uint64_t backed;  /* by the producer during set-up, and by writerd at any time */
    _Atomic uint64_t mapped;  /* how far the producer can reach */
    _Atomic uint64_t grown;   /* bytes that rings have taken beyond their first, small blocks */
    _Atomic uint32_t starved; /* a ring has found too little spare */
};

enum tbus_region_flag {
    TBUS_REGION_MONOTONIC = 1 << 0, /* its ticks are CLOCK_MONOTONIC nanoseconds */
    TBUS_REGION_FORKED = 1 << 1,
};

/*
 * Some of a region's events are on their way to a file. Only that folder's recovery can clear this.
 */
enum tbus_write {
    TBUS_WRITE_DRAINING = 1 << 0,
    TBUS_WRITE_SNAPSHOT = 1 << 1,
};

#define TBUS_TRIGGER_SLOW (1U << 31)

struct tbus_region {
    _Atomic uint64_t magic; /* stored last */
    uint64_t process;
    uint64_t pid_namespace; /* its inode, or 0 */
    uint32_t pid;
    uint32_t flags;
    uint64_t table_size; /* the heap starts after it, with the first ring */
    struct clock_sample opened;
    char name[64];
    int64_t time_offset; /* with TBUS_REGION_MONOTONIC: what its time namespace adds to its ticks */

    TBUS_APART _Atomic uint32_t ring_count;
    _Atomic uint32_t closed;  /* by tbus_close() or exit() */
    _Atomic uint32_t trigger; /* the site of the first unserved one, perhaps | TBUS_TRIGGER_SLOW */

    TBUS_APART struct tbus_tally ringless;
    TBUS_APART struct tbus_heap heap;

    TBUS_APART _Atomic uint32_t being_written; /* writerd's: enum tbus_write bits */
    int64_t found_dead_at;                     /* CLOCK_MONOTONIC; see tbus_trim_leftover() */
};

enum {
    TBUS_TABLE_OFFSET = 4096
};
_Static_assert(sizeof(struct tbus_region) == 768, "layout changed");

/* ---- The control object. All zeros are a valid start, so any opener can finish making it. ---- */

/* A robust futex: the kernel marks the word when its holder dies, and a plain load shows that. */
struct tbus_lease {
    uint64_t link; /* the holder's struct robust_list */
    _Atomic uint32_t word;
    uint32_t pid;
};

static inline bool tbus_lease_is_held(const struct tbus_lease *lease)
{
    uint32_t word = atomic_load_explicit(&lease->word, memory_order_relaxed);
    return word != 0 && !(word & FUTEX_OWNER_DIED);
}

struct tbus_slow_rule {
    char glob[TBUS_MAX_NAME + 1];
    uint64_t nanoseconds; /* 0 ends the list */
    uint64_t ticks;
};

/* Each text amends the one before. The last byte of each stays NUL. */
struct tbus_filter {
    char base[TBUS_FILTER_SIZE];    /* `writerd --enable`; a process's own filter replaces it */
    char live[TBUS_FILTER_SIZE];    /* `tracebus enable` and `disable` */
    char collect[TBUS_FILTER_SIZE]; /* `tracebus collect --enable`, while it runs */
    struct tbus_slow_rule slow[TBUS_MAX_SLOW_RULES];
};

struct tbus_eviction {
    uint64_t region; /* the last to be counted, which may not have been removed yet */
    uint64_t events; /* in all that were */
    int64_t since;   /* CLOCK_MONOTONIC: no event that is not yet reported is older */
};

enum {
    TBUS_ACTIVE_BITS = 1024
};

/* The bit of `active` that a process sets. Several may share one. */
static inline uint32_t tbus_active_bit(uint64_t process)
{
    return process % TBUS_ACTIVE_BITS;
}

struct tbus_control {
    _Atomic uint64_t magic;
    _Atomic uint64_t id;

    /* Producers write these. */
    TBUS_APART _Atomic uint32_t doorbell; /* a futex that writerd sleeps on */
    _Atomic uint32_t regions_made;
    _Atomic uint64_t triggers;
    struct tbus_tally regionless;    /* its ticks are CLOCK_MONOTONIC */
    struct tbus_eviction evicted;    /* written whole by one pwrite(), under TBUS_LOCK_SWEEP */
    _Atomic uint64_t evicted_stored; /* writerd's: how many of those events a segment reports */

    /* Set as a ring enters a chunk, so that writerd need not look at idle ones. Only a hint. */
    TBUS_APART _Atomic uint64_t active[TBUS_ACTIVE_BITS / 64];

    /* Producers map up to the timers read-only, so that a wild write in one cannot reach the
     * others. */
    _Alignas(4096) struct tbus_lease writerd;
    struct tbus_lease collector;
    _Atomic uint64_t triggers_served;
    _Atomic uint64_t ring_size; /* these are 0 until a writerd sets them */
    _Atomic uint32_t on_full;
    _Atomic uint32_t clock;
    _Atomic uint32_t flight;           /* nobody drains the rings, so they all overwrite */
    _Atomic uint32_t dissolved;        /* its name is gone for good, so no new process may join */
    _Atomic uint64_t ticks_per_second; /* of the counter; 0 until a writerd has measured it */

    /*
     * The current filter is filters[generation % 2]. The next is written beside it, then counted.
     */
    _Atomic uint32_t filter_generation;
    struct tbus_filter filters[2];

    /* Between writerd and the tracebus command; see libcontrol/notes.h. */
    _Alignas(4096) uint8_t notes[16 << 10];

    /* Producers write these: the open async spans and flows that a slow rule names. */
    _Alignas(4096) struct tbus_timer {
        _Atomic uint64_t key; /* 0 if free */
        _Atomic uint64_t ticks;
    } timers[TBUS_OPEN_TIMERS];
};

#endif
