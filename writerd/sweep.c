#include "writerd/sweep.h"

#include <sys/param.h>

/* Events make no system call, so nothing wakes us. Spinning on a head would slow its producer. */
#define SHORTEST_PAUSE (50 * MICROSECOND)
#define LONGEST_PAUSE (10 * MILLISECOND)

enum {
    WORTHWHILE_RECORDS = 4096,
    LOOKS_PER_LAP = 8, /* a ring is held until its write completes, so leave room for that too */
};

static bool is_worthwhile(const struct producer_stream *stream)
{
    uint64_t backlog = stream->head - stream->cursor.at.position;
    return backlog >= WORTHWHILE_RECORDS ||
           backlog >= stream->cursor.map.capacity / (2 * LOOKS_PER_LAP);
}

/* Returns whether the ring's head has moved. */
static bool look_at_ring(struct sweep *sweep, struct producer_stream *stream, int64_t now)
{
    uint64_t head = cursor_head(&stream->cursor), advance = head - stream->head;
    stream->head = head;
    if (advance == 0)
        return false;
    /* A ring that was full tells only that the pause was too long. */
    uint64_t capacity = stream->cursor.map.capacity;
    double safe = advance > capacity / 2 ? 0
                                         : (double)(now - sweep->looked_at) * (double)capacity /
                                               LOOKS_PER_LAP / (double)advance;
    if (safe < (double)sweep->pause)
        sweep->pause = (int64_t)safe;
    return true;
}

static void look_at_each(struct sweep *sweep, const producer_list *producers, bool flush,
                         int64_t now)
{
    sweep->busy.streams.count = 0;
    for (size_t i = 0; i < producers->count; i++) {
        const struct producer *producer = producers->items[i];
        for (size_t s = 0; s < producer->streams.count; s++) {
            struct producer_stream *stream = producer->streams.items[s];
            bool has_ring = stream->cursor.map.ring && !stream->ended;
            /* The dead are left out of `busy`, which therefore never outlives a stream. */
            if (has_ring && look_at_ring(sweep, stream, now) && !producer->dead)
                *array_push(&sweep->busy.streams) = stream;
            if (flush || producer->dead ? stream_has_news(stream)
                                        : has_ring && is_worthwhile(stream))
                *array_push(&sweep->due.streams) = stream;
        }
    }
}

void sweep_plan(struct sweep *sweep, const struct producer_set *producers, enum sweep_reach reach,
                int64_t now)
{
    sweep->due.streams.count = 0;
    /* Slowly, because a ring that has just been busy will likely be so again. */
    sweep->pause += sweep->pause / 8;
    bool flush = reach >= SWEEP_FLUSH;
    if (reach != SWEEP_BUSY)
        look_at_each(sweep, flush ? &producers->all : &producers->active, flush, now);
    for (size_t i = 0; reach == SWEEP_BUSY && i < sweep->busy.streams.count; i++) {
        struct producer_stream *stream = sweep->busy.streams.items[i];
        if (!stream->ended && look_at_ring(sweep, stream, now) && is_worthwhile(stream))
            *array_push(&sweep->due.streams) = stream;
    }
    sweep->looked_at = now;
    if (sweep->pause < SHORTEST_PAUSE || sweep->pause > LONGEST_PAUSE)
        sweep->pause = sweep->pause < SHORTEST_PAUSE ? SHORTEST_PAUSE : LONGEST_PAUSE;
}

void sweep_rest(struct sweep *sweep)
{
    sweep->pause = MIN(sweep->pause + sweep->pause / 4, LONGEST_PAUSE);
}

void sweep_hurry(struct sweep *sweep)
{
    sweep->pause = SHORTEST_PAUSE;
}

void sweep_free(struct sweep *sweep)
{
    free(sweep->busy.streams.items);
    free(sweep->due.streams.items);
}
