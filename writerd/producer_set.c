#include "writerd/producer_set.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/param.h>
#include <unistd.h>

#include "common/message.h"

#define SCAN_INTERVAL SECOND /* for a process that died before it could announce its region */
#define SHORTEST_PROBE_INTERVAL (10 * MILLISECOND)
#define USUAL_PROBE_INTERVAL (500 * MILLISECOND)
#define LONGEST_PROBE_INTERVAL (2 * SECOND)
#define YOUTH (200 * MILLISECOND)

enum {
    SPARE_DESCRIPTORS = 64
};

void producer_set_start(struct producer_set *producers, const struct tbus_bus *bus,
                        struct clocks *clocks)
{
    size_t files = view_raise_file_limit(), spare = MIN(files / 2, SPARE_DESCRIPTORS);
    *producers =
        (struct producer_set){bus, clocks, .most = files - spare, .spared_from = INT64_MAX};
}

void producer_set_add(struct producer_set *producers, struct producer *producer)
{
    producer->read_only = producers->read_only;
    for (size_t i = 0; producer->read_only && i < producer->streams.count; i++) {
        producer->streams.items[i]->stored = (struct cursor_mark){0};
        stream_rewind(producer->streams.items[i]);
    }
    producers->has_young_or_dead = true;
    *array_push(&producers->all) = producer;
    map_put(&producers->by_id, producer->source.id, 0, producer);
}

/*
 * A process that has just made the file, and not locked it yet, will see our lock and start over.
 */
static void discard_blank(const struct producer_set *producers, const struct view *view)
{
    if (producers->read_only || !tbus_lock(view->fd, TBUS_LOCK_OWNER, F_WRLCK))
        return;
    /* It may have been finished, used and orphaned since we looked. */
    struct view again;
    if (view_open(&again, producers->bus, view->id) == VIEW_BLANK)
        tbus_region_discard(producers->bus, view->id, view->fd);
    view_close(&again);
}

/* Returns false if it is being evicted, or has just been. */
static bool keep_from_eviction(const struct view *view)
{
    uint64_t magic = 0;
    struct stat file;
    return tbus_lock(view->fd, TBUS_LOCK_READING, F_RDLCK) &&
           pread(view->fd, &magic, sizeof magic, 0) >= 0 && magic != TBUS_REGION_DISCARDED &&
           fstat(view->fd, &file) == 0 && (!view->shared || file.st_blocks > 0);
}

static void meet_region(void *context, uint64_t id)
{
    static int64_t last_said;
    struct producer_set *producers = context;
    if (map_get(&producers->by_id, id, 0) || map_get(&producers->refused, id, 0))
        return;
    struct view view = {.fd = -1};
    errno = EMFILE;
    enum view_state state =
        producers->all.count < producers->most ? view_open(&view, producers->bus, id) : VIEW_FAILED;
    if ((state == VIEW_GOOD || state == VIEW_WRECKED) && !keep_from_eviction(&view)) {
        view_close(&view);
        producers->scan_at = 0;
        return;
    }
    /* A producer counted this one's events as lost, and died before it could remove it. */
    if (state == VIEW_GOOD && id == producers->bus->control->evicted.region) {
        if (!producers->read_only)
            tbus_region_discard(producers->bus, id, view.fd);
    } else if (state == VIEW_GOOD || state == VIEW_WRECKED) {
        if (state == VIEW_GOOD)
            clocks_adopt(producers->clocks, &view.header.opened);
        producer_set_add(producers, producer_of_region(&view, state));
        return;
    } else if (state == VIEW_BLANK) {
        discard_blank(producers, &view);
    } else if (state == VIEW_OTHER_VERSION) {
        map_put(&producers->refused, id, 0, producers);
        say("%s%s is from another version of libbus; its events wait there for a writerd of that "
            "version",
            TBUS_SHM_FOLDER, tbus_region_name(producers->bus, id).text);
    } else if (state == VIEW_FAILED) {
        say_rarely(
            &last_said,
            "cannot open more regions: %s; they wait their turn, unless you raise writerd's limits",
            strerror(errno));
        producers->scan_at = 0;
    }
    view_close(&view);
}

/* Most processes that die are young, and their memory is wanted back soon. A crowd takes turns. */
static void schedule_probe(const struct producer_set *producers, struct producer *producer,
                           int64_t now)
{
    int64_t round = (int64_t)producers->all.count * SHORTEST_PROBE_INTERVAL;
    int64_t longest = MIN(MAX(round, USUAL_PROBE_INTERVAL), LONGEST_PROBE_INTERVAL);
    producer->probe_at =
        now + MIN(SHORTEST_PROBE_INTERVAL + (now - producer->found_at) / 2, longest);
}

/* What an idle process shares has left the caches. Asked for together, the misses overlap. */
static void prefetch_all(const struct producer_set *producers)
{
    for (size_t i = 0; i < producers->all.count; i++) {
        const struct producer *producer = producers->all.items[i];
        const struct tbus_region *region = producer->view.shared;
        if (!region)
            continue;
        __builtin_prefetch(&region->ring_count);
        __builtin_prefetch(&region->ringless);
        __builtin_prefetch(&region->heap);
        for (size_t s = 0; s < producer->streams.count; s++)
            if (producer->streams.items[s]->cursor.map.ring)
                __builtin_prefetch(&producer->streams.items[s]->cursor.map.ring->head);
    }
}

/* Returns whether any bit was set. */
static bool take_active_bits(struct tbus_control *control, uint64_t *bits)
{
    uint64_t any = 0;
    for (size_t i = 0; i < ARRAY_SIZE(control->active); i++) {
        bits[i] = atomic_load(&control->active[i]) ? atomic_exchange(&control->active[i], 0) : 0;
        any |= bits[i];
    }
    return any;
}

bool producer_set_update(struct producer_set *producers, int64_t now, enum scan_reach reach)
{
    struct tbus_control *control = producers->bus->control;
    uint32_t made = atomic_load(&control->regions_made);
    if (reach == SCAN_THOROUGH || made != producers->regions_made || now >= producers->scan_at) {
        producers->regions_made = made;
        producers->scan_at = now + SCAN_INTERVAL;
        tbus_bus_each_region(producers->bus, meet_region, producers);
    }
    uint64_t bits[ARRAY_SIZE(control->active)] = {0};
    producers->active.count = 0;
    if (reach == SCAN_ACTIVE && !take_active_bits(control, bits) && !producers->has_young_or_dead)
        return false;

    if (reach != SCAN_ACTIVE)
        prefetch_all(producers);
    bool grew = producers->has_young_or_dead = false;
    for (size_t i = 0; i < producers->all.count; i++) {
        struct producer *producer = producers->all.items[i];
        uint32_t bit = tbus_active_bit(producer->source.process);
        bool young = now - producer->found_at < YOUTH;
        if (reach == SCAN_ACTIVE && !young && !producer->dead && !(bits[bit / 64] >> bit % 64 & 1))
            continue;
        /* Death first: after it, the rings that we find are all there will ever be. */
        if (reach == SCAN_THOROUGH || now >= producer->probe_at) {
            producer_probe(producer);
            schedule_probe(producers, producer, now);
        }
        grew |= producer_find_rings(producer);
        producers->has_young_or_dead |= young || producer->dead;
        *array_push(&producers->active) = producer;
    }
    return grew;
}

static void forget(struct producer_set *producers, size_t index)
{
    struct producer *producer = producers->all.items[index];
    map_remove(&producers->by_id, producer->source.id, 0);
    producers->all.items[index] = producers->all.items[--producers->all.count];
    producers->active.count = 0;
    producer_free(producer);
}

void producer_set_discard(struct producer_set *producers, size_t index)
{
    struct producer *producer = producers->all.items[index];
    if (producers->read_only) {
        map_put(&producers->refused, producer->view.id, 0, producers);
    } else {
        tbus_lock(producer->view.fd, TBUS_LOCK_OWNER, F_WRLCK);
        tbus_region_discard(producers->bus, producer->view.id, producer->view.fd);
    }
    forget(producers, index);
}

bool producer_set_evict(struct producer_set *producers, int control_fd,
                        struct tbus_leftover_cap cap)
{
    /* With this lock nobody else evicts, so ours on the dead can be lifted for a moment. */
    if (!tbus_lock(control_fd, TBUS_LOCK_SWEEP, F_WRLCK))
        return false;
    for (size_t i = 0; i < producers->all.count; i++)
        if (producers->all.items[i]->dead)
            tbus_lock(producers->all.items[i]->view.fd, TBUS_LOCK_READING, F_UNLCK);
    tbus_evict_leftovers(producers->bus, control_fd, cap);
    for (size_t i = producers->all.count; i-- > 0;)
        if (producers->all.items[i]->dead && !keep_from_eviction(&producers->all.items[i]->view))
            forget(producers, i);
    tbus_lock(control_fd, TBUS_LOCK_SWEEP, F_UNLCK);
    return true;
}

static bool is_stored_whole(const struct producer *producer)
{
    for (size_t i = 0; i < producer->streams.count; i++)
        if (!producer->streams.items[i]->end_stored)
            return false;
    return true;
}

/* A collector may have started since `spared_from` was set. Its lock on the region shows that. */
static bool is_still_collected(const struct producer_set *producers,
                               const struct producer *producer)
{
    return !producers->read_only && !tbus_lock(producer->view.fd, TBUS_LOCK_READING, F_WRLCK) &&
           tbus_monotonic_ns() - producer->died_at < COLLECTOR_PATIENCE;
}

void producer_set_reclaim(struct producer_set *producers)
{
    for (size_t i = producers->has_young_or_dead ? producers->all.count : 0; i-- > 0;)
        if (producers->all.items[i]->dead &&
            producers->all.items[i]->died_at < producers->spared_from &&
            is_stored_whole(producers->all.items[i]) &&
            !is_still_collected(producers, producers->all.items[i]))
            producer_set_discard(producers, i);
}

static void note_stored(struct producer *producer, const struct batch *batch, enum tbus_write write)
{
    if (batch->stream >= producer->streams.count || batch->loss == TBUS_LOSS_CORRUPT)
        return;
    struct producer_stream *stream = producer->streams.items[batch->stream];
    if (write == TBUS_WRITE_SNAPSHOT) {
        stream_note_copied(stream, (struct cursor_mark){.place = batch->to});
        return;
    }
    struct cursor_mark mark = stream->stored;
    /* A killed `collect` leaves a stretch from the middle, which says nothing of what is before. */
    if (batch->from.written > mark.place.written || batch->from.dropped > mark.place.dropped)
        return;
    if (batch->to.written > mark.place.written)
        mark.place.written = batch->to.written;
    if (batch->to.dropped > mark.place.dropped)
        mark.place.dropped = batch->to.dropped;
    stream_release(stream, mark);
}

void producer_set_note_stored(struct producer_set *producers, const struct batch *batch,
                              enum tbus_write write)
{
    struct producer *producer = map_get(&producers->by_id, batch->source, 0);
    if (producer) {
        note_stored(producer, batch, write);
        return;
    }
    /* The scan passes over a region that is locked for a moment. This bit rules out eviction. */
    struct view view;
    if (view_open(&view, producers->bus, batch->source) != VIEW_GOOD ||
        !(atomic_load(&view.shared->being_written) & write)) {
        view_close(&view);
        return;
    }
    producer = producer_of_region(&view, VIEW_GOOD);
    producer_find_rings(producer);
    note_stored(producer, batch, write);
    producer_free(producer);
}

void producer_set_rewind(struct producer_set *producers, bool stored_has_vanished)
{
    for (size_t i = 0; i < producers->all.count; i++) {
        struct producer *producer = producers->all.items[i];
        for (size_t s = 0; s < producer->streams.count; s++) {
            stream_rewind(producer->streams.items[s]);
            producer->streams.items[s]->owes_account |= stored_has_vanished;
        }
    }
}

void producer_set_forget_writes(struct producer_set *producers, enum tbus_write write)
{
    for (size_t i = 0; i < producers->all.count; i++) {
        producers->all.items[i]->writes_under_way = 1;
        producer_note_write(producers->all.items[i], write, false);
    }
}

void producer_set_free(struct producer_set *producers)
{
    for (size_t i = 0; i < producers->all.count; i++)
        producer_free(producers->all.items[i]);
    free(producers->all.items);
    free(producers->active.items);
    map_free(&producers->by_id);
    map_free(&producers->refused);
}
