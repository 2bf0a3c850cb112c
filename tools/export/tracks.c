#include "tools/export/tracks.h"

#include <limits.h>
#include <xxhash.h>

enum {
    ID_LIMIT = 1 << 22, /* Linux gives no pid or tid this large */
    FIRST_ALIAS = 10000001,
    MAX_FREE_LANES = 4096, /* of one name; older ones are simply not used again */
};

struct process_tracks {
    const struct tbus_process *process;
    struct viewer_track track;
    struct map counters; /* by name */
    struct lanes lanes;
    bool has_main_thread;
    bool emits;
    bool replaced; /* a later process has its track */
    size_t live_threads;
};

struct lane {
    struct viewer_track track; /* first, so that its address converts */
    struct pool *pool;
    int64_t end;
};

struct pool {
    ARRAY(struct lane *) free; /* by `end`, ascending */
};

/* Viewers know a process or thread by its id alone, and take a repeat for the first one's death. */
static uint32_t claim_id(struct tracks *tracks, uint32_t id)
{
    if (!tracks->ids_taken)
        tracks->ids_taken = xcalloc(ID_LIMIT / CHAR_BIT, 1);
    uint8_t bit = (uint8_t)(1U << id % CHAR_BIT);
    if (id == 0 || id >= ID_LIMIT || tracks->ids_taken[id / CHAR_BIT] & bit)
        return FIRST_ALIAS + tracks->aliases++;
    tracks->ids_taken[id / CHAR_BIT] |= bit;
    return id;
}

static struct viewer_track add_track(struct tracks *tracks, struct viewer_track track,
                                     const char *name)
{
    track.uuid = ++tracks->last_uuid;
    tracks->viewer->describe(tracks->viewer, &track, name);
    return track;
}

static struct viewer_track add_child(struct tracks *tracks, enum track_type type,
                                     const struct viewer_track *parent, const char *name)
{
    return add_track(tracks, (struct viewer_track){type, 0, parent->uuid, parent->pid, parent->tid},
                     name);
}

/* The kernel's evidence from before an exec must not cost the traced program its pid. */
static struct viewer_track track_for_process(struct tracks *tracks, struct process_tracks *own)
{
    const struct tbus_process *process = own->process;
    uint64_t host = XXH3_64bits(process->host, strlen(process->host));
    struct process_tracks *before = map_get(&tracks->by_pid, host, process->pid);
    map_put(&tracks->by_pid, host, process->pid, own);
    bool is_over = before && (before->live_threads == 0 || before->process == tracks->just_left);
    if (is_over && !before->emits && before->has_main_thread) {
        before->replaced = true;
        return before->track;
    }
    struct viewer_track track = {TRACK_PROCESS, .pid = claim_id(tracks, process->pid)};
    return add_track(tracks, track, NULL);
}

static struct process_tracks *tracks_of(struct tracks *tracks, const struct tbus_process *process)
{
    struct process_tracks **own =
        array_at(&tracks->processes, ((const struct timeline_process *)process)->index);
    if (!*own) {
        *own = xcalloc(1, sizeof **own);
        (*own)->process = process;
        (*own)->track = track_for_process(tracks, *own);
    }
    return *own;
}

const struct viewer_track *process_track(struct tracks *tracks, const struct tbus_process *process)
{
    return &tracks_of(tracks, process)->track;
}

void tracks_note_emitter(struct tracks *tracks, const struct tbus_process *process)
{
    tracks_of(tracks, process)->emits = true;
}

struct lanes *process_lanes(struct tracks *tracks, const struct tbus_process *process)
{
    return &tracks_of(tracks, process)->lanes;
}

const struct viewer_track *counter_track(struct tracks *tracks, const struct tbus_event *counter)
{
    struct process_tracks *own = tracks_of(tracks, counter->thread->process);
    uint32_t name = timeline_site(counter)->name_index;
    struct viewer_track *track = map_get(&own->counters, name, 0);
    if (!track) {
        track = xcalloc(1, sizeof *track);
        *track = add_child(tracks, TRACK_COUNTER, &own->track, counter->site->name);
        map_put(&own->counters, name, 0, track);
    }
    return track;
}

struct viewer_track thread_track(struct tracks *tracks, const struct tbus_thread *thread)
{
    struct process_tracks *own = tracks_of(tracks, thread->process);
    if (thread->number == 0)
        return own->track;
    bool is_main = thread->tid == thread->process->pid && !own->has_main_thread;
    own->has_main_thread |= is_main;
    own->live_threads++;
    uint32_t tid = is_main ? own->track.pid : claim_id(tracks, thread->tid);
    return add_track(tracks, (struct viewer_track){TRACK_THREAD, .pid = own->track.pid, .tid = tid},
                     NULL);
}

/* The title keeps the real id of a track that had to take another. */
static void set_title(struct tracks *tracks, const struct viewer_track *track, const char *name,
                      uint32_t real_id)
{
    bool thread = track->type == TRACK_THREAD;
    bool aliased = real_id != 0 && real_id != (thread ? track->tid : track->pid);
    char *title =
        aliased ? xasprintf("%s (%s %u)", name, thread ? "tid" : "pid", real_id) : xstrdup(name);
    tracks->viewer->describe(tracks->viewer, track, title);
    free(title);
}

void name_thread_track(struct tracks *tracks, const struct viewer_track *track,
                       const struct tbus_thread *thread)
{
    if (track->type != TRACK_THREAD)
        return;
    tracks_of(tracks, thread->process)->live_threads--;
    set_title(tracks, track, *thread->name ? thread->name : thread->process->name, thread->tid);
}

struct viewer_track lane_track(struct tracks *tracks, const struct viewer_track *parent,
                               const char *name)
{
    return add_child(tracks, TRACK_LANE, parent, name);
}

static size_t count_free_by(const struct pool *pool, int64_t ts)
{
    size_t low = 0;
    for (size_t high = pool->free.count; low < high;) {
        size_t middle = (low + high) / 2;
        if (pool->free.items[middle]->end <= ts)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct lane *remove_lane(struct pool *pool, size_t index)
{
    struct lane **at = &pool->free.items[index], *lane = *at;
    memmove(at, at + 1, (--pool->free.count - index) * sizeof(struct lane *));
    return lane;
}

/* Of the lanes that are free in time, the last to become so: that leaves room for long spans. */
struct viewer_track *lane_take(struct tracks *tracks, struct lanes *lanes,
                               const struct viewer_track *parent, const char *name, int64_t start)
{
    uint64_t key = XXH3_64bits(name, strlen(name));
    struct pool *pool = map_get(&lanes->pools, key, 0);
    if (!pool) {
        pool = xcalloc(1, sizeof *pool);
        map_put(&lanes->pools, key, 0, pool);
    }
    size_t usable = count_free_by(pool, start);
    if (usable > 0)
        return &remove_lane(pool, usable - 1)->track;
    struct lane *lane = xcalloc(1, sizeof *lane);
    *lane = (struct lane){lane_track(tracks, parent, name), pool};
    return &lane->track;
}

void lane_give_back(struct viewer_track *track, int64_t end)
{
    struct lane *lane = (struct lane *)track;
    struct pool *pool = lane->pool;
    if (pool->free.count == MAX_FREE_LANES)
        free(remove_lane(pool, 0));
    lane->end = end;
    size_t index = count_free_by(pool, end);
    struct lane **last = array_push(&pool->free), **at = &pool->free.items[index];
    memmove(at + 1, at, (size_t)(last - at) * sizeof(struct lane *));
    *at = lane;
}

void lanes_free(struct lanes *lanes)
{
    map_for_each (entry, &lanes->pools) {
        struct pool *pool = entry->value;
        for (size_t i = 0; i < pool->free.count; i++)
            free(pool->free.items[i]);
        free(pool->free.items);
        free(pool);
    }
    map_free(&lanes->pools);
}

static bool has_several_hosts(const struct tracks *tracks)
{
    const char *host = NULL;
    for (size_t i = 0; i < tracks->processes.count; i++) {
        const struct process_tracks *own = tracks->processes.items[i];
        if (own && host && strcmp(host, own->process->host) != 0)
            return true;
        host = own ? own->process->host : host;
    }
    return false;
}

static void finish_process(struct tracks *tracks, struct process_tracks *own, bool with_host)
{
    const struct tbus_process *process = own->process;
    char *name =
        with_host ? xasprintf("%s on %s", process->name, process->host) : xstrdup(process->name);
    if (!own->replaced)
        set_title(tracks, &own->track, name, process->pid);
    free(name);
    map_for_each (entry, &own->counters)
        free(entry->value);
    map_free(&own->counters);
    lanes_free(&own->lanes);
    free(own);
}

void tracks_finish(struct tracks *tracks)
{
    bool with_host = has_several_hosts(tracks);
    for (size_t i = 0; i < tracks->processes.count; i++)
        if (tracks->processes.items[i])
            finish_process(tracks, tracks->processes.items[i], with_host);
    free(tracks->processes.items);
    free(tracks->ids_taken);
    map_free(&tracks->by_pid);
}
