/* `writerd --collect`: a guest on the bus, which reads from now on and takes nothing away. */
#ifndef WRITERD_MODES_COLLECT_H
#define WRITERD_MODES_COLLECT_H

struct daemon;

/* Passes over what the rings hold, and then applies --enable on top of the bus's filter. */
void guest_start(struct daemon *daemon);

/* Reads the processes that have just died, and tells the bus's writerd that it may free them. */
void guest_step(struct daemon *daemon);

/* Puts the filter back. */
void guest_stop(struct daemon *daemon);

#endif
