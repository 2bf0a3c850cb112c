/* One input file: what its two ends say, its descriptor, and its damage. */
#ifndef LIBSEGMENT_READER_SEGMENT_H
#define LIBSEGMENT_READER_SEGMENT_H

#include <sys/types.h>

#include "libsegment/reader/reading.h"
#include "libsegment/reader/scanner.h"

struct segment {
    struct reading *reading;
    char *path;
    ino_t inode;
    int fd; /* -1 unless it is among the few that have one */
    bool gone;
    bool has_old_trailer; /* that of version 1, with no outline */
    bool unsealed;        /* its name says so, and no footer has been seen */
    uint32_t complaints;

    uint64_t start;   /* of its blocks */
    uint64_t trailer; /* where that starts; 0 if there is no footer */
    uint64_t nesting; /* likewise */
    uint64_t end;
    uint64_t identity; /* equal for copies */
    struct period covers[CLOCK_COUNT];
    struct period shown[CLOCK_COUNT]; /* the same, without the evidence */
    struct origin stated_origin;

    const struct origin *origin; /* the one object for it */
    int64_t offset;              /* of its host's clock from the reader's */
    int64_t boot_start;          /* the first time in the input of its boot, on CLOCK_MONOTONIC */
    struct catalog *catalog;     /* while it is being read */
};

enum probe_result {
    PROBE_SEGMENT,
    PROBE_IGNORED,   /* a stray file, or one that was refused with a message */
    PROBE_TOO_EARLY, /* its header has not been written yet */
};

/* Reads a file's header and footer. `given` if the user named it. */
enum probe_result segment_probe(struct reading *reading, const char *path, bool given,
                                struct segment **result);

/* A scanner for these bytes. It finds nothing if the file has been deleted. */
struct scanner segment_scanner(struct segment *segment, uint64_t from, uint64_t to);

/* Counts damaged blocks and says where they are. */
void segment_damage(struct segment *segment, uint64_t offset, uint64_t blocks, const char *what);

/* The time that it covers, on the reader's clock. */
struct period segment_period(const struct segment *segment);
struct period segment_shown_period(const struct segment *segment);

void segment_close_descriptor(struct segment *segment);
void segment_free(struct segment *segment);

#endif
