/*
 * --sched: has the traced processes watched, and joins the kernel's tasks to the rings' threads.
 * Every function takes NULL, which stands for no --sched, and then does nothing.
 */
#ifndef WRITERD_KERNEL_SCHEDULER_H
#define WRITERD_KERNEL_SCHEDULER_H

#include "libcontrol/roster.h"
#include "writerd/drain.h"

struct scheduler;

/* Returns NULL without --sched, or after saying why the kernel refuses. */
struct scheduler *scheduler_start(const struct settings *settings, struct roster *roster);

/*
 * Takes in the kernel's records, and watches the processes that are new in the roster. Call it
 * before reading rings. Returns whether it should be called again soon.
 */
bool scheduler_listen(struct scheduler *scheduler);

/*
 * Learns which thread a stream's cursor is at. `cpu` is that of the event that it has just read, or
 * PACK_NO_CPU. Any drain thread may call it.
 */
void scheduler_note_thread(struct scheduler *scheduler, const struct stream *stream, uint32_t cpu);

/* Stores the switches of the threads that are known. A flight recorder keeps them as well. */
void scheduler_store(struct scheduler *scheduler, struct drainer *drainer);

/* Has all that is kept stored once more. Readers drop the duplicates, and count the rest lost. */
void scheduler_rewind(struct scheduler *scheduler);

/* Frees what is of no more use. Unless in flight, the rings must have been read up to `now`. */
void scheduler_tend(struct scheduler *scheduler, int64_t now);

void scheduler_stop(struct scheduler *scheduler);

#endif
