/* Puts one stream's batches in order, drops what has been seen, and reports what is missing. */
#ifndef LIBSEGMENT_READER_STREAM_READER_H
#define LIBSEGMENT_READER_STREAM_READER_H

#include "common/heap.h"
#include "libsegment/reader/batch_cursor.h"

struct stream_reader {
    struct heap pending; /* found batches, by their place */
    struct batch_cursor *cursor;
    struct known_thread *thread;
    uint32_t number, tid;      /* as its batches name that thread */
    struct stream_place place; /* all before it has been read, or counted lost */
    struct stream_place first; /* and nothing before this */
    int64_t first_time;
    int64_t time;  /* of the latest event that it yielded */
    int64_t heard; /* when what lies just before `place` happened */
    struct {
        uint64_t written;
        int64_t time;
    } skipped;         /* the last event that the input holds and the window does not need */
    unsigned contents; /* of the events decoded so far */
    bool started;
    bool decoding; /* it has reached the time to decode */
};

struct stream_reader *stream_reader_new(void);

/* Takes the batch over. `serial` orders batches that have the same place. */
void stream_reader_add(struct stream_reader *stream, struct pending_batch *found, uint64_t serial);

/*
 * Lets go of the stream's cursor, if any, and returns one at its next event. NULL if the next
 * batch is not due. No event will be earlier than `floor`.
 */
struct batch_cursor *stream_reader_continue(struct stream_reader *stream, int64_t floor,
                                            int64_t steady_offset);

void stream_reader_end_thread(struct stream_reader *stream, struct names *names);
void stream_reader_free(struct stream_reader *stream, struct names *names);

#endif
