/* Writes numbered pieces of text in order, whichever threads make them, in bounded memory. */
#ifndef TOOLS_SPANS_ORDERED_OUTPUT_H
#define TOOLS_SPANS_ORDERED_OUTPUT_H

#include <pthread.h>

#include "common/buffer.h"
#include "tools/output.h"

enum {
    MOST_PARKED = 256 /* finished pieces that wait for their turn */
};

/* Set `out`, and leave the rest zero. */
struct ordered_output {
    struct output *out;
    pthread_mutex_t lock;
    pthread_cond_t turned;
    size_t turn; /* only whoever has this piece writes */
    struct parked_piece {
        struct buffer text;
        bool is_finished;
    } parked[MOST_PARKED];
    size_t parked_bytes;
    struct buffer spare; /* for the caller to free */
};

/* One thread's. Its owner appends to `text`, and frees that in the end. */
struct output_piece {
    size_t number;
    struct buffer text;
    size_t offer_at; /* the size at which to see whether its turn has come */
};

/* The slow part of ordered_output_grew(). */
void ordered_output_offer(struct ordered_output *output, struct output_piece *piece);

/* Call it after appending. It waits for the piece's turn if that has grown too large. */
static inline void ordered_output_grew(struct ordered_output *output, struct output_piece *piece)
{
    if (piece->text.size >= piece->offer_at)
        ordered_output_offer(output, piece);
}

/* Every number must be finished once. The piece is then empty, and may get another. */
void ordered_output_finish(struct ordered_output *output, struct output_piece *piece);

#endif
