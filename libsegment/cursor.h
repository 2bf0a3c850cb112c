/* Turns one batch into events: unpacked, named and dated. */
#ifndef LIBSEGMENT_CURSOR_H
#define LIBSEGMENT_CURSOR_H

#include "libsegment/catalog.h"
#include "libsegment/unpack.h"

/* A batch that has been found in a file. */
struct found_batch {
    struct batch batch;
    struct catalog *catalog; /* held */
    struct stream *stream;
    bool due; /* the merge has reached its start */
    /* If not 0, it is from long before the window, and only this many open begins matter. */
    uint32_t recalled;
    uint64_t offset;
    uint32_t block_size;
    uint32_t kept_size; /* of the body as stored; 0 if it must be read again */
    uint8_t kept[];
};

struct cursor {
    struct timeline_event event;
    int64_t time;  /* CLOCK_MONOTONIC; it never falls */
    uint64_t tie;  /* orders events of different streams that have the same time */
    uint64_t left; /* events after this one */
    struct unpacker unpacker;
    struct clock_line to_monotonic;
    int64_t steady_offset;
    uint64_t stream_tie;
    bool other_clock;
    struct clock_line to_reader;
    bool has_program_events;
    struct found_batch *found;
    size_t size;
    ARRAY(uint32_t) open; /* of a recalled batch: `left` at each of those begins */
    size_t open_passed;
    uint64_t mended_words[TBUS_MAX_WORDS];
};

/* Keeps the body if memory allows, so that it need not be read again. `body` may be NULL. */
struct found_batch *found_batch_new(struct catalog *catalog, const struct batch *batch,
                                    const struct decoder *body);
void found_batch_free(struct found_batch *found);

/*
 * A cursor before the batch's first event, or NULL if the body cannot be had. No event of it will
 * be earlier than `floor`. The batch stays the caller's, and must outlive it.
 */
struct cursor *cursor_new(struct found_batch *found, const struct known_thread *thread,
                          int64_t floor, int64_t steady_offset);
void cursor_free(struct cursor *cursor);

/* Makes the event of a batch that is a loss. */
void cursor_set_loss(struct cursor *cursor, uint64_t count);

/* Whether the event of a recalled batch is one of its open begins. Ask for each event in turn. */
bool cursor_is_at_open_begin(struct cursor *cursor);

/* The rare parts of cursor_advance(). */
void cursor_name_slot(struct cursor *cursor, struct unpack_slot *slot);
void cursor_find_line(struct cursor *cursor);
void cursor_convert_to_reader(struct cursor *cursor);
void cursor_set_operands(struct cursor *cursor, const struct known_site *site);
void cursor_report_malformed(struct cursor *cursor);

static inline __attribute__((always_inline)) void cursor_set_time(struct cursor *cursor)
{
    int64_t ticks = (int64_t)cursor->unpacker.ticks;
    if (__builtin_expect(ticks > cursor->to_monotonic.last, 0))
        cursor_find_line(cursor);
    int64_t time = time_min(clock_line_at(&cursor->to_monotonic, ticks), TIME_LIMIT);
    cursor->time = time = time_max(time, cursor->time);
    cursor->event.ticks = (uint64_t)ticks;
    cursor->event.info.ts = time;
    cursor->event.steady = time;
    if (cursor->other_clock)
        cursor_convert_to_reader(cursor);
}

/* Moves to the next event. False at the end of the batch, or where it is malformed. */
static inline __attribute__((always_inline)) bool cursor_advance(struct cursor *cursor)
{
    if (cursor->left == 0)
        return false;
    struct unpack_slot *slot = unpacker_next(&cursor->unpacker);
    if (__builtin_expect(!slot, 0)) {
        cursor_report_malformed(cursor);
        return false;
    }
    if (__builtin_expect(!slot->user, 0))
        cursor_name_slot(cursor, slot);
    cursor->left--;
    cursor_set_time(cursor);

    const struct known_site *site = slot->user;
    struct timeline_event *event = &cursor->event;
    event->info.site = &site->site.info;
    event->info.kind = site->site.kind;
    event->info.cpu = cursor->unpacker.cpu;
    event->lost_ends = event->lost_begins = 0;
    event->words = slot->words;
    event->blob = slot->blob;
    event->blob_size = slot->blob_size;
    cursor->tie = cursor->stream_tie;
    if (site->site.kind > TBUS_KIND_END || site->text_words)
        cursor_set_operands(cursor, site);
    return true;
}

#endif
