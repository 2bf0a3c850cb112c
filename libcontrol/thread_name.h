/*
 * Follows the name of a thread that renames itself after its first event. An event can make no
 * system call to notice that, so the name is read from /proc, or from the ring once it has ended.
 */
#ifndef LIBCONTROL_THREAD_NAME_H
#define LIBCONTROL_THREAD_NAME_H

#include "libcontrol/cursor.h"

/* All zeros to begin with. */
struct thread_name {
    uint32_t thread;
    char kernel_name[TBUS_KERNEL_NAME_SIZE];
    int64_t next_look, interval;
};

/* Puts the newer name, if there is one, in a batch that the cursor has just described. */
void thread_name_update(struct thread_name *known, const struct ring_cursor *cursor,
                        const struct tbus_region *region, bool alive, struct batch *batch);

#endif
