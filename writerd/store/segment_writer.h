/*
 * The current segment and its way to the disk: rotation, and receipts for what has been written.
 * Drain threads may call segment_writer_begin() and segment_writer_commit(); the rest is for the
 * main thread, between sweeps.
 */
#ifndef WRITERD_STORE_SEGMENT_WRITER_H
#define WRITERD_STORE_SEGMENT_WRITER_H

#include <pthread.h>

#include "libcontrol/clocks.h"
#include "libcontrol/cursor.h"
#include "libsegment/composer.h"
#include "writerd/store/disk.h"
#include "writerd/store/space.h"
#include "writerd/store/sync_thread.h"

/* Redeemed once a batch, and all before it, are in the file. */
struct receipt {
    void (*redeem)(void *owner, struct cursor_mark mark);
    void *owner;
    struct cursor_mark mark;
};

struct receipts {
    ARRAY(struct receipt) list;
};

struct segment_writer {
    const struct settings *settings;
    struct folder *folder;
    struct clocks *clocks;
    struct sync_thread *sync_thread;
    pthread_mutex_t lock;
    struct disk disk;
    struct space space;
    bool counts_when_low; /* otherwise the disk counts as full once only its reserve is left */
    bool low;             /* on space, as of the last segment_writer_tend() */
    bool said_low;

    /* After a failure all batches are refused, until segment_writer_resume(). The rings still hold
     * them. */
    int error;
    bool vanished; /* the segment was deleted under us */

    int fd; /* -1 until there is something to write */
    char *path;
    uint64_t serial; /* counts the segments */
    struct composer composer;
    uint64_t
        repeated_size; /* of annotations that earlier segments had, the trailer's copy included */
    bool has_batch;
    int64_t opened_at, synced_at;
    bool unsynced;
    struct receipts unsent;
    struct receipts sent[DISK_DEPTH];
    uint64_t bytes_written;
};

void segment_writer_start(struct segment_writer *output, const struct settings *settings,
                          struct folder *folder, struct clocks *clocks);

/*
 * Locks the output and returns the segment that a block of this size will go to, for the caller to
 * add its definitions. Returns NULL, unlocked, after a failure.
 */
struct composer *segment_writer_begin(struct segment_writer *output, size_t block_size);

/* Whether events are to be counted and left out, because only the disk's reserve is left. */
bool segment_writer_is_short_of_space(struct segment_writer *output);

/* Adds the block, unless it is NULL, and unlocks. `receipt` may be NULL. */
void segment_writer_commit(struct segment_writer *output, const struct batch *batch,
                           const struct buffer *block, const struct receipt *receipt);

/* Starts writing what has been added, and redeems receipts. Any thread may. */
void segment_writer_send(struct segment_writer *output);

/* Sends, and waits a moment: the kernel's worker may need this very CPU to finish the write. */
void segment_writer_hasten(struct segment_writer *output);

/* Waits at most that long for the writes under way. Returns false if some still are. */
bool segment_writer_wait(struct segment_writer *output, int64_t nanoseconds);

/* Rotates by age, and has the open segment synced when that is due. */
void segment_writer_tend(struct segment_writer *output, int64_t now);

/* Writes everything and hands the segment, if there is one, to the sync thread. */
void segment_writer_seal(struct segment_writer *output);

/* Clears a failure, once its segment has been recovered. */
void segment_writer_resume(struct segment_writer *output);

/* Returns false if the sync thread could not seal a segment. */
bool segment_writer_close(struct segment_writer *output);

#endif
