/* The segments of the input and their boots, in an order that owes nothing to names or paths. */
#ifndef LIBSEGMENT_READER_INVENTORY_H
#define LIBSEGMENT_READER_INVENTORY_H

#include "libsegment/reader/boot_reader.h"
#include "libsegment/reader/paths.h"

struct inventory {
    struct path_walk walk;
    ARRAY(char *) paths;
    ARRAY(struct tbus_host_offset) offsets;
    ARRAY(struct segment *) segments;
    ARRAY(struct boot_reader *) boots;
    struct map boots_by_origin;
    struct map identities;
    struct period covers, shown; /* of all the segments, on the reader's clock */
    size_t handed_over;          /* segments that their boots have been given */
};

/* Finds the segments, and settles the reader's clock. Free it even if this returns -errno. */
int inventory_open(struct inventory *inventory, struct reading *reading, const char *const *paths,
                   size_t path_count, const struct tbus_reader_options *options);

/* Finds segments that have appeared since. */
void inventory_refresh(struct inventory *inventory);

/* Gives their boots the new segments. */
void inventory_hand_over(struct inventory *inventory);

void inventory_free(struct inventory *inventory);

static inline struct boot_reader *segment_boot(const struct segment *segment)
{
    return (struct boot_reader *)((char *)segment->origin - offsetof(struct boot_reader, origin));
}

#endif
