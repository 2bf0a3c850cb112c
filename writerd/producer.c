#include "writerd/producer.h"

#include <sys/param.h>
#include <unistd.h>

static struct tbus_tally *tally_of(const struct producer *producer)
{
    if (producer->control)
        return &producer->control->regionless;
    return producer->view.shared ? &producer->view.shared->ringless : NULL;
}

static struct producer_stream *add_stream(struct producer *producer)
{
    struct producer_stream *stream = xcalloc(1, sizeof *stream);
    stream->producer = producer;
    stream->number = (uint32_t)producer->streams.count;
    *array_push(&producer->streams) = stream;
    return stream;
}

static bool counts_evictions(const struct producer_stream *stream)
{
    return stream->producer->control && stream->number == EVICTED_STREAM;
}

/* Where a stream with no ring keeps how much of its count is stored; NULL in a wrecked region. */
static _Atomic uint64_t *stored_count_of(const struct producer_stream *stream)
{
    struct tbus_tally *tally = tally_of(stream->producer);
    if (counts_evictions(stream))
        return &stream->producer->control->evicted_stored;
    return tally ? &tally->stored : NULL;
}

static struct producer *with_ringless_stream(struct producer *producer)
{
    struct producer_stream *stream = add_stream(producer);
    const _Atomic uint64_t *stored = stored_count_of(stream);
    stream->stored.place.dropped = stored ? atomic_load(stored) : 0;
    stream->corrupt = producer->wrecked;
    stream_rewind(stream);
    producer->found_at = tbus_monotonic_ns();
    return producer;
}

static struct producer *new_producer(void)
{
    struct producer *producer = aligned_alloc(_Alignof(struct producer), sizeof *producer);
    if (!producer)
        abort();
    *producer = (struct producer){.view.fd = -1, .pidfd = -1};
    return producer;
}

struct producer *producer_of_region(const struct view *view, enum view_state state)
{
    struct producer *producer = new_producer();
    producer->view = *view;
    producer->wrecked = state != VIEW_GOOD;
    producer->source = view_source(&producer->view);
    return with_ringless_stream(producer);
}

struct producer *producer_of_bus(struct tbus_control *control)
{
    struct producer *producer = new_producer();
    uint64_t id = atomic_load(&control->id);
    producer->control = control;
    producer->source = (struct source){id, id, 0, "(bus)"};
    with_ringless_stream(producer);
    return with_ringless_stream(producer);
}

void producer_free(struct producer *producer)
{
    for (size_t i = 0; i < producer->streams.count; i++) {
        map_free(&producer->streams.items[i]->sites);
        free(producer->streams.items[i]);
    }
    free(producer->streams.items);

    if (producer->pidfd >= 0)
        close(producer->pidfd);
    view_close(&producer->view);
    free(producer);
}

/* The damage is reported once, on the ringless stream. Rings that we know are judged one by one. */
static void mark_wrecked(struct producer *producer)
{
    producer->wrecked = true;
    producer->streams.items[RINGLESS_STREAM]->corrupt = true;
}

void producer_abandon(struct producer *producer)
{
    producer->abandoned = true;
    producer->streams.items[RINGLESS_STREAM]->corrupt = true;
}

bool producer_find_rings(struct producer *producer)
{
    size_t known = producer->streams.count;
    while (producer->view.shared && !producer->wrecked && view_has_new_ring(&producer->view)) {
        const struct tbus_ring_map *map = view_next_ring(&producer->view);
        if (!map) {
            mark_wrecked(producer);
            break;
        }
        struct producer_stream *stream = add_stream(producer);
        stream->stored = producer->read_only
                             ? (struct cursor_mark){.ticks = map->ring->created_ticks}
                             : cursor_stored(map->ring);
        cursor_start(&stream->cursor, *map, stream->stored);
    }
    return producer->streams.count > known;
}

void producer_probe(struct producer *producer)
{
    if (producer->control || producer->dead)
        return;
    producer->dead = !view_is_alive(&producer->view);
    if (producer->dead)
        producer->died_at = tbus_monotonic_ns();
    if (!producer->wrecked && !view_is_sound(&producer->view))
        mark_wrecked(producer);
}

struct loss_count stream_loss_count(const struct producer_stream *stream)
{
    if (counts_evictions(stream)) {
        const struct tbus_eviction *evicted = &stream->producer->control->evicted;
        return (struct loss_count){evicted->events, (uint64_t)evicted->since,
                                   (uint64_t)tbus_monotonic_ns(), TBUS_LOSS_EVICTED};
    }
    const struct tbus_tally *tally = tally_of(stream->producer);
    uint64_t events = atomic_load(&tally->lost);
    return (struct loss_count){events, atomic_load(&tally->first_ticks), atomic_load(&tally->ticks),
                               TBUS_LOSS_NO_ROOM};
}

uint32_t producer_take_trigger(const struct producer *producer)
{
    struct tbus_region *region = producer->view.shared;
    return region && atomic_load(&region->trigger) ? atomic_exchange(&region->trigger, 0) : 0;
}

bool stream_has_news(const struct producer_stream *stream)
{
    const struct ring_cursor *cursor = &stream->cursor;
    if (stream->ended)
        return false;
    if (stream->corrupt || (stream->owes_account && !stream->accounted) || stream->producer->dead ||
        stream->left_out.loss || stream->held)
        return true;
    if (!cursor->map.ring)
        return stream_loss_count(stream).events != cursor->at.place.dropped;
    return cursor_head(cursor) != cursor->at.position ||
           atomic_load_explicit(&cursor->map.ring->dropped, memory_order_relaxed) !=
               cursor->at.place.dropped;
}

void stream_release(struct producer_stream *stream, struct cursor_mark mark)
{
    /* The tail may be ahead of its counts: see stream_release_unstored(). */
    mark.position = MAX(mark.position, stream->stored.position);
    stream->stored = mark;
    if (stream->cursor.map.ring)
        cursor_release(stream->cursor.map.ring, mark);
    else if (stored_count_of(stream))
        atomic_store(stored_count_of(stream), mark.place.dropped);
}

void stream_release_unstored(struct producer_stream *stream, struct cursor_mark mark,
                             enum tbus_loss reason)
{
    struct tbus_ring *ring = stream->cursor.map.ring;
    atomic_store(&ring->skip_reason, reason);
    atomic_store(&ring->skipped_written, mark.place.written);
    stream_release(stream,
                   (struct cursor_mark){mark.position, stream->stored.place, stream->stored.ticks});
}

void stream_note_copied(struct producer_stream *stream, struct cursor_mark mark)
{
    struct tbus_region *region = stream->producer->view.shared;
    if (!region)
        return;
    struct tbus_ring *ring = stream->cursor.map.ring;
    _Atomic uint64_t *copied = ring ? &ring->copied : &region->ringless.copied;
    uint64_t before = atomic_load(copied);
    /* Each snapshot starts again from the oldest event. */
    atomic_store(copied, MAX(before, mark.place.written + mark.place.dropped));
}

void producer_note_write(struct producer *producer, enum tbus_write write, bool starts)
{
    struct tbus_region *region = producer->view.shared;
    if (starts && producer->writes_under_way++ == 0 && region)
        atomic_fetch_or(&region->being_written, write);
    if (!starts && --producer->writes_under_way == 0 && region)
        atomic_fetch_and(&region->being_written, ~(uint32_t)write);
}

void stream_skip(struct producer_stream *stream)
{
    struct ring_cursor *cursor = &stream->cursor;
    if (cursor->map.ring)
        cursor_skip(cursor);
    else if (tally_of(stream->producer))
        cursor->at.place.dropped = stream_loss_count(stream).events;
    stream->head = cursor->at.position;
}

void stream_rewind(struct producer_stream *stream)
{
    struct ring_cursor *cursor = &stream->cursor;
    if (cursor->map.ring)
        cursor_start(cursor, cursor->map, stream->stored);
    else
        cursor->at = stream->stored;
    stream->ended = stream->end_stored;
    stream->accounted = false;
    stream->left_out.loss = 0;
}
