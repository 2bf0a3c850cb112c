#include "writerd/roster.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/param.h>
#include <unistd.h>

#include "common/message.h"

#define SCAN_INTERVAL SECOND /* for a process that died before it could announce its region */
#define SHORTEST_PROBE_INTERVAL (10 * MILLISECOND)
#define LONGEST_PROBE_INTERVAL (500 * MILLISECOND)
#define YOUTH (200 * MILLISECOND)

enum {
    SPARE_DESCRIPTORS = 64
};

void roster_start(struct roster *roster, const struct tbus_bus *bus, struct clocks *clocks)
{
    size_t files = view_raise_file_limit(), spare = MIN(files / 2, SPARE_DESCRIPTORS);
    *roster = (struct roster){bus, clocks, .most = files - spare, .spared_from = INT64_MAX};
}

void roster_add(struct roster *roster, struct producer *producer)
{
    producer->read_only = roster->read_only;
    for (size_t i = 0; producer->read_only && i < producer->streams.count; i++) {
        producer->streams.items[i]->stored = (struct cursor_mark){0};
        stream_rewind(producer->streams.items[i]);
    }
    roster->has_young_or_dead = true;
    *array_push(&roster->producers) = producer;
    map_put(&roster->by_id, producer->source.id, 0, producer);
}

/* A process that has just made the file, and not locked it yet, will see our lock and start over.
 */
static void discard_blank(const struct roster *roster, const struct view *view)
{
    if (roster->read_only || !tbus_lock(view->fd, TBUS_LOCK_OWNER, F_WRLCK))
        return;
    /* It may have been finished, used and orphaned since we looked. */
    struct view again;
    if (view_open(&again, roster->bus, view->id) == VIEW_BLANK)
        tbus_region_discard(roster->bus, view->id, view->fd);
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
    struct roster *roster = context;
    if (map_get(&roster->by_id, id, 0) || map_get(&roster->refused, id, 0))
        return;
    struct view view = {.fd = -1};
    errno = EMFILE;
    enum view_state state =
        roster->producers.count < roster->most ? view_open(&view, roster->bus, id) : VIEW_FAILED;
    if ((state == VIEW_GOOD || state == VIEW_WRECKED) && !keep_from_eviction(&view)) {
        view_close(&view);
        roster->scan_at = 0;
        return;
    }
    /* A producer counted this one's events as lost, and died before it could remove it. */
    if (state == VIEW_GOOD && id == roster->bus->control->evicted.region) {
        if (!roster->read_only)
            tbus_region_discard(roster->bus, id, view.fd);
    } else if (state == VIEW_GOOD || state == VIEW_WRECKED) {
        if (state == VIEW_GOOD)
            clocks_adopt(roster->clocks, &view.header.opened);
        roster_add(roster, producer_of_region(&view, state));
        return;
    } else if (state == VIEW_BLANK) {
        discard_blank(roster, &view);
    } else if (state == VIEW_OTHER_VERSION) {
        map_put(&roster->refused, id, 0, roster);
        say("%s%s is from another version of libbus; its events wait there for a writerd of that "
            "version",
            TBUS_SHM_FOLDER, tbus_region_name(roster->bus, id).text);
    } else if (state == VIEW_FAILED) {
        say_rarely(
            &last_said,
            "cannot open more regions: %s; they wait their turn, unless you raise writerd's limits",
            strerror(errno));
        roster->scan_at = 0;
    }
    view_close(&view);
}

/* Most processes that die are young, and their memory is wanted back soon. */
static void schedule_probe(struct producer *producer, int64_t now)
{
    int64_t interval = SHORTEST_PROBE_INTERVAL + (now - producer->found_at) / 2;
    producer->probe_at =
        now + (interval < LONGEST_PROBE_INTERVAL ? interval : LONGEST_PROBE_INTERVAL);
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

bool roster_update(struct roster *roster, int64_t now, enum roster_reach reach)
{
    struct tbus_control *control = roster->bus->control;
    uint32_t made = atomic_load(&control->regions_made);
    if (reach == ROSTER_THOROUGH || made != roster->regions_made || now >= roster->scan_at) {
        roster->regions_made = made;
        roster->scan_at = now + SCAN_INTERVAL;
        tbus_bus_each_region(roster->bus, meet_region, roster);
    }
    uint64_t bits[ARRAY_SIZE(control->active)] = {0};
    roster->active.count = 0;
    if (reach == ROSTER_ACTIVE && !take_active_bits(control, bits) && !roster->has_young_or_dead)
        return false;

    bool grew = roster->has_young_or_dead = false;
    for (size_t i = 0; i < roster->producers.count; i++) {
        struct producer *producer = roster->producers.items[i];
        uint32_t bit = tbus_active_bit(producer->source.process);
        bool young = now - producer->found_at < YOUTH;
        if (reach == ROSTER_ACTIVE && !young && !producer->dead &&
            !(bits[bit / 64] >> bit % 64 & 1))
            continue;
        /* Death first: after it, the rings that we find are all there will ever be. */
        if (reach == ROSTER_THOROUGH || now >= producer->probe_at) {
            producer_probe(producer);
            schedule_probe(producer, now);
        }
        grew |= producer_find_rings(producer);
        roster->has_young_or_dead |= young || producer->dead;
        *array_push(&roster->active) = producer;
    }
    return grew;
}

static void forget(struct roster *roster, size_t index)
{
    struct producer *producer = roster->producers.items[index];
    map_remove(&roster->by_id, producer->source.id, 0);
    roster->producers.items[index] = roster->producers.items[--roster->producers.count];
    roster->active.count = 0;
    producer_free(producer);
}

void roster_discard(struct roster *roster, size_t index)
{
    struct producer *producer = roster->producers.items[index];
    if (roster->read_only) {
        map_put(&roster->refused, producer->view.id, 0, roster);
    } else {
        tbus_lock(producer->view.fd, TBUS_LOCK_OWNER, F_WRLCK);
        tbus_region_discard(roster->bus, producer->view.id, producer->view.fd);
    }
    forget(roster, index);
}

bool roster_evict(struct roster *roster, int control_fd, struct tbus_leftover_cap cap)
{
    /* With this lock nobody else evicts, so ours on the dead can be lifted for a moment. */
    if (!tbus_lock(control_fd, TBUS_LOCK_SWEEP, F_WRLCK))
        return false;
    for (size_t i = 0; i < roster->producers.count; i++)
        if (roster->producers.items[i]->dead)
            tbus_lock(roster->producers.items[i]->view.fd, TBUS_LOCK_READING, F_UNLCK);
    tbus_evict_leftovers(roster->bus, control_fd, cap);
    for (size_t i = roster->producers.count; i-- > 0;)
        if (roster->producers.items[i]->dead &&
            !keep_from_eviction(&roster->producers.items[i]->view))
            forget(roster, i);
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

void roster_reclaim(struct roster *roster)
{
    for (size_t i = roster->has_young_or_dead ? roster->producers.count : 0; i-- > 0;)
        if (roster->producers.items[i]->dead &&
            roster->producers.items[i]->died_at < roster->spared_from &&
            is_stored_whole(roster->producers.items[i]))
            roster_discard(roster, i);
}

void roster_note_stored(struct roster *roster, const struct batch *batch, enum tbus_write write)
{
    struct producer *producer = map_get(&roster->by_id, batch->source, 0);
    if (!producer || batch->stream >= producer->streams.count || batch->loss == TBUS_LOSS_CORRUPT)
        return;
    struct stream *stream = producer->streams.items[batch->stream];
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

void roster_rewind(struct roster *roster, bool stored_has_vanished)
{
    for (size_t i = 0; i < roster->producers.count; i++) {
        struct producer *producer = roster->producers.items[i];
        for (size_t s = 0; s < producer->streams.count; s++) {
            stream_rewind(producer->streams.items[s]);
            producer->streams.items[s]->owes_account |= stored_has_vanished;
        }
    }
}

void roster_forget_writes(struct roster *roster, enum tbus_write write)
{
    for (size_t i = 0; i < roster->producers.count; i++) {
        roster->producers.items[i]->writes_under_way = 1;
        producer_note_write(roster->producers.items[i], write, false);
    }
}

void roster_free(struct roster *roster)
{
    for (size_t i = 0; i < roster->producers.count; i++)
        producer_free(roster->producers.items[i]);
    free(roster->producers.items);
    free(roster->active.items);
    map_free(&roster->by_id);
    map_free(&roster->refused);
}
