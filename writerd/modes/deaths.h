/* A flight recorder's dead: which of them call for a snapshot, and how many may wait for one. */
#ifndef WRITERD_MODES_DEATHS_H
#define WRITERD_MODES_DEATHS_H

#include "writerd/producer_set.h"

struct deaths {
    int exits_fd; /* an epoll of the producers' pidfds */
    int64_t next_trigger_at, trigger_pause;
    bool grew; /* since the last deaths_trim() */
};

void deaths_start(struct deaths *deaths);
void deaths_stop(struct deaths *deaths);

/* Watches new producers, and tells `crashed` of each death that calls for a snapshot. */
void deaths_review(struct deaths *deaths, struct producer_set *producers,
                   void (*crashed)(void *context, const char *how), void *context);

/* Past the cap, removes the longest dead and counts their events. No write may be under way. */
void deaths_trim(struct deaths *deaths, struct producer_set *producers, int control_fd,
                 const struct tbus_cgroup *cgroup);

#endif
