/* `writerd --collect`: a guest on the bus, which reads from now on and takes nothing away. */
#ifndef WRITERD_MODES_COLLECT_H
#define WRITERD_MODES_COLLECT_H

struct engine;

/* Passes over what the rings hold, and then applies --enable on top of the bus's filter. */
void collect_start(struct engine *engine);

/* Reads the processes that have just died, and tells the bus's writerd that it may free them. */
void collect_step(struct engine *engine);

/* Puts the filter back. */
void collect_stop(struct engine *engine);

#endif
