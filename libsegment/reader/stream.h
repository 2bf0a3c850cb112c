/* Puts one stream's batches in order, drops what has been seen, and reports what is missing. */
#ifndef LIBSEGMENT_READER_STREAM_H
#define LIBSEGMENT_READER_STREAM_H

#include "common/heap.h"
#include "libsegment/reader/cursor.h"

struct stream {
    struct heap pending; /* found batches, by their place */
    struct cursor *cursor;
    struct known_thread *thread;
    uint32_t number, tid;      /* as its batches name that thread */
    struct stream_place place; /* all before it has been read, or counted lost */
    uint64_t first_written;    /* where reading began */
    bool started;
    bool has_program_events;
    enum tbus_kind other_kind; /* of its latest event, if it has none of a program */
    int64_t time;              /* of its latest event */
};

struct stream *stream_new(void);

/* Takes the batch over. `serial` orders batches that have the same place. */
void stream_add(struct stream *stream, struct found_batch *found, uint64_t serial);

/*
 * Lets go of the stream's cursor, if any, and returns one at its next event. NULL if the next
 * batch is not due. No event will be earlier than `floor`.
 */
struct cursor *stream_continue(struct stream *stream, int64_t floor, int64_t steady_offset);

void stream_end_thread(struct stream *stream, struct names *names, bool exited);
void stream_free(struct stream *stream, struct names *names);

#endif
