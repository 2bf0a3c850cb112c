/* The segment format, as docs/format.md specifies it. All integers are little-endian. */
#ifndef LIBSEGMENT_FORMAT_H
#define LIBSEGMENT_FORMAT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <tracebus/reader.h>

#include "common/kinds.h"
#include "common/ticks.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "structs are stored as they are");

#define SEGMENT_MAGIC "\x89TBS\r\n\x1a\n"
#define SEGMENT_SUFFIX ".tbs"
#define SEGMENT_OPEN_SUFFIX ".tbs.open"

enum {
    SEGMENT_VERSION = 2,
    SEGMENT_FEATURE_ZSTD = 1 << 0, /* required: event bodies may be compressed */
    SEGMENT_FEATURES_KNOWN = SEGMENT_FEATURE_ZSTD,
};

/* Ticks compare only within one boot of one host. */
struct origin {
    uint8_t boot_id[16];
    char host[72]; /* ends in NUL */
};

struct segment_header {
    char magic[8];
    uint64_t checksum; /* XXH3 of the header's remaining bytes */
    uint32_t version;
    uint32_t size;     /* of this header */
    uint32_t required; /* features that a reader must know */
    uint32_t optional; /* features that it may ignore */
    struct origin origin;
};
_Static_assert(sizeof(struct segment_header) == 120, "stored as it is");

enum block_type {
    BLOCK_DEFINITIONS = 1, /* items; each comes before its first use, and again in the trailer */
    BLOCK_EVENTS = 2,      /* a struct batch, then its packed events */
    BLOCK_INDEX = 3,       /* an array of struct index_entry */
    BLOCK_FOOTER = 4,      /* a struct segment_footer; the last block of a sealed segment */
    BLOCK_NESTING = 5,     /* for each stream, the spans that the segment closes and leaves open */
    BLOCK_OUTLINE = 6, /* batch headers: one for each loss, and for each run of a stream's events */
};

#define BLOCK_MAGIC 0xb17bc5f5U

/* A block is a frame, then `size` bytes: the block's type in one byte, and its payload. */
struct block_frame {
    uint32_t magic;
    uint32_t size;
    uint64_t checksum; /* XXH3 of those bytes, with `size` as the seed */
};

enum {
    BLOCK_MAX_SIZE = 1 << 20,
    BATCH_MAX_BODY = 384 << 10, /* packed events, before compression */
    BATCH_MAX_SLOTS = 2048,
    BATCH_MAX_EVENTS = 1 << 16, /* if packed by column */
    GROUP_MAX_EVENTS = 2048,
    GROUP_MAX_WORDS = 8448,
    INDEX_STRIDE = 256 << 10,
};

/* A run of whole blocks, and the time that its batches cover. */
struct index_entry {
    uint64_t offset;
    uint64_t size;
    int64_t first; /* CLOCK_MONOTONIC nanoseconds */
    int64_t last;
};

struct segment_footer {
    uint64_t trailer_offset;    /* where the repeated definitions start; the index follows them */
    uint64_t nesting_offset;    /* where the nesting blocks start, after the index */
    int64_t first[CLOCK_COUNT]; /* the time covered, by enum clock_column; first > last if none */
    int64_t last[CLOCK_COUNT];
    struct origin origin; /* again, in case the header is damaged */
    /* Since version 2: the time covered without the evidence. */
    int64_t shown_first[CLOCK_COUNT];
    int64_t shown_last[CLOCK_COUNT];
};
_Static_assert(sizeof(struct segment_footer) == 264, "stored as it is");

enum item_type {
    ITEM_CLOCK = 1,
    ITEM_SOURCE = 2,
    ITEM_SITE = 3,
    /* From here on, annotations: bytes about a source that only the symbolizer looks into. */
    ITEM_FIRST_ANNOTATION = 16,
};

/* What numbers its own sites and streams: a region, or a writerd for its notices. */
struct source {
    uint64_t id;
    uint64_t process; /* sources with the same one are the same process */
    uint32_t pid;
    const char *name;
    uint64_t former; /* if not 0, the id that evidence gave this process before it opened the bus */
};

struct site_definition {
    uint32_t id; /* within its source */
    uint32_t line;
    enum tbus_kind kind;
    bool notice;
    const char *name;
    const char *file;
    uint32_t field_count; /* operands included */
    struct tbus_field fields[TBUS_MAX_WORDS];
};

struct annotation {
    uint32_t type; /* ITEM_FIRST_ANNOTATION or above */
    uint32_t size;
    const uint8_t *data;
};

/*
 * A place in a stream. The two counts only grow, so that whatever a reader has passed is a
 * duplicate, and whatever it skips is a loss of known size.
 */
struct stream_place {
    uint64_t written; /* events that entered the stream */
    uint64_t dropped; /* events that did not */
};

enum batch_flag {
    BATCH_MONOTONIC = 1 << 0, /* its ticks are CLOCK_MONOTONIC nanoseconds */
    BATCH_ZSTD = 1 << 1,
    BATCH_LAST = 1 << 2,       /* the stream ends here, and so does its thread */
    BATCH_EVIDENCE = 1 << 3,   /* from the kernel: readers skip it unless they are asked for it */
    BATCH_NAMED_ENDS = 1 << 4, /* some of its ends name their begins, so `opens` may be too high */
    BATCH_COLUMNS = 1 << 5,    /* the body is packed by column, and not by row as in version 1 */
};

/*
 * Consecutive events of one thread, or one loss, or neither and BATCH_LAST. A stream is a ring:
 * it serves one thread after another, and a batch with a new thread ends the one before.
 */
struct batch {
    uint64_t source;
    uint32_t stream;
    uint32_t flags;
    uint32_t thread; /* 0 if it has no number; with a tid of 0 too, the whole process */
    uint32_t tid;
    char thread_name[TBUS_THREAD_NAME_SIZE];
    struct stream_place from;
    struct stream_place to;
    enum tbus_loss loss;  /* 0 if the events from `from` to `to` are in the body */
    uint64_t first_ticks; /* of a loss: its start, or its end if the start is not known */
    uint64_t last_ticks;
    uint32_t lost_ends; /* see struct timeline_event */
    uint32_t lost_begins;
    uint32_t closes; /* ends in the body that close spans begun before it */
    uint32_t opens;  /* begins in the body that are still open after it */
    uint32_t slot_count;
    uint32_t word_count;    /* the most that a reader must hold at once */
    uint32_t body_size;     /* before compression */
    uint64_t stalled_ticks; /* that its thread waited for writerd, just before its first event */
    uint64_t reach_ticks; /* no back-dated span in it starts more than this before `first_ticks` */
};

/* The clock that its ticks are on. */
static inline enum clock_column batch_column(const struct batch *batch)
{
    return batch->flags & BATCH_MONOTONIC ? COLUMN_MONOTONIC : COLUMN_TICKS;
}

/* What an event counts towards `word_count`, in a body that is packed by column. */
static inline uint32_t batch_row_words(uint32_t shape)
{
    return tbus_shape_words(shape) + !!(shape & TBUS_SHAPE_BLOB);
}

/* Batches of version 1 do not say how far back their spans reach. */
static inline uint64_t batch_reach(const struct batch *batch)
{
    bool empty = batch->loss || batch->to.written == batch->from.written;
    return empty || batch->flags & BATCH_COLUMNS ? batch->reach_ticks : batch->first_ticks;
}

/* When a reader yields the first of it. A loss is yielded at its end. */
static inline uint64_t batch_due_ticks(const struct batch *batch)
{
    return batch->loss ? batch->last_ticks : batch->first_ticks;
}

#endif
