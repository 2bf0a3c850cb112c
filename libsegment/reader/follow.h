/* Keeps up with segments that are being written. */
#ifndef LIBSEGMENT_READER_FOLLOW_H
#define LIBSEGMENT_READER_FOLLOW_H

#include "libsegment/reader/inventory.h"

enum {
    FOLLOW_HISTORY = 8
};

/* A boot's latest time at each of the last looks. */
struct newest_times {
    int64_t newest[FOLLOW_HISTORY];
};

/* Zeroed at first. */
struct follower {
    uint64_t looks;
    int64_t looked_at[FOLLOW_HISTORY];
    ARRAY(struct newest_times) boots;
};

/* Looks for new data and moves the boots' horizons. False if it is too soon to look again. */
bool follower_look(struct follower *follower, struct inventory *inventory);

void follower_free(struct follower *follower);

#endif
