#include "tools/spans/ordered_output.h"

enum {
    WRITE_SIZE = 128 << 10,
    LARGEST_PIECE = 4 << 20,
    MOST_PARKED_BYTES = 16 << 20,
};

static void write_text(struct ordered_output *output, struct buffer *text)
{
    if (text->size > 0)
        output_unbuffered(output->out, text->data, text->size);
    text->size = 0;
}

void ordered_output_offer(struct ordered_output *output, struct output_piece *piece)
{
    pthread_mutex_lock(&output->lock);
    while (output->turn != piece->number && piece->text.size >= LARGEST_PIECE - WRITE_SIZE)
        pthread_cond_wait(&output->turned, &output->lock);
    bool has_turn = output->turn == piece->number;
    pthread_mutex_unlock(&output->lock);
    if (has_turn)
        write_text(output, &piece->text);
    piece->offer_at = piece->text.size + WRITE_SIZE;
}

static bool may_park(const struct ordered_output *output, const struct output_piece *piece)
{
    return piece->number < output->turn + MOST_PARKED && output->parked_bytes < MOST_PARKED_BYTES;
}

static void park(struct ordered_output *output, struct output_piece *piece)
{
    struct parked_piece *parked = &output->parked[piece->number % MOST_PARKED];
    parked->is_finished = true;
    if (piece->text.size == 0)
        return;
    output->parked_bytes += piece->text.capacity;
    parked->text = piece->text;
    piece->text = output->spare;
    output->spare = (struct buffer){0};
}

/* Passes the turn on, and writes the pieces that were waiting for it. The caller has the lock. */
static void pass_turn(struct ordered_output *output)
{
    for (struct parked_piece *next;
         (next = &output->parked[++output->turn % MOST_PARKED])->is_finished;) {
        pthread_mutex_unlock(&output->lock);
        write_text(output, &next->text);
        pthread_mutex_lock(&output->lock);
        output->parked_bytes -= next->text.capacity;
        if (output->spare.data)
            buffer_free(&next->text);
        else
            output->spare = next->text;
        *next = (struct parked_piece){0};
    }
    pthread_cond_broadcast(&output->turned);
}

void ordered_output_finish(struct ordered_output *output, struct output_piece *piece)
{
    pthread_mutex_lock(&output->lock);
    while (output->turn != piece->number && !may_park(output, piece))
        pthread_cond_wait(&output->turned, &output->lock);
    if (output->turn == piece->number) {
        pthread_mutex_unlock(&output->lock);
        write_text(output, &piece->text);
        pthread_mutex_lock(&output->lock);
        pass_turn(output);
    } else {
        park(output, piece);
    }
    pthread_mutex_unlock(&output->lock);
    piece->offer_at = WRITE_SIZE;
}
