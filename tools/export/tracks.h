/* Hands out a viewer's tracks, and describes each before its first use. */
#ifndef TOOLS_EXPORT_TRACKS_H
#define TOOLS_EXPORT_TRACKS_H

#include "common/map.h"
#include "tools/export/viewer.h"

/* Ready when zeroed but for `viewer`. */
struct tracks {
    struct viewer *viewer;
    uint64_t last_uuid;
    uint32_t aliases;
    struct map by_pid;                        /* by host and pid: the latest process */
    const struct tbus_process *just_left;     /* if the latest change on a CPU was that it left */
    uint8_t *ids_taken;                       /* a bit for each possible pid or tid */
    ARRAY(struct process_tracks *) processes; /* by index */
};

/* The lanes under one process or thread, empty when zeroed. */
struct lanes {
    struct map pools; /* by name */
};

const struct viewer_track *process_track(struct tracks *tracks, const struct tbus_process *process);
const struct viewer_track *counter_track(struct tracks *tracks, const struct tbus_event *counter);
struct lanes *process_lanes(struct tracks *tracks, const struct tbus_process *process);

/* The process has an event of its own, and not only the kernel's evidence. */
void tracks_note_emitter(struct tracks *tracks, const struct tbus_process *process);

/* A new one at each call. Thread 0 gets the track of its process. */
struct viewer_track thread_track(struct tracks *tracks, const struct tbus_thread *thread);
/* Call it when the thread ends. */
void name_thread_track(struct tracks *tracks, const struct viewer_track *track,
                       const struct tbus_thread *thread);

/* A new one at each call. */
struct viewer_track lane_track(struct tracks *tracks, const struct viewer_track *parent,
                               const char *name);

/* A lane for spans of that name that is free from `start` on. Give it back when the span ends. */
struct viewer_track *lane_take(struct tracks *tracks, struct lanes *lanes,
                               const struct viewer_track *parent, const char *name, int64_t start);
void lane_give_back(struct viewer_track *track, int64_t end);
void lanes_free(struct lanes *lanes);

/* Names the processes, and frees everything. */
void tracks_finish(struct tracks *tracks);

#endif
