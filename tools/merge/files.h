/* The segments that merge writes for one boot. A failed write ends the program with a message. */
#ifndef TOOLS_MERGE_FILES_H
#define TOOLS_MERGE_FILES_H

#include "libsegment/composer.h"
#include "libsegment/reader/timeline.h"

struct merge_folder {
    const char *path;
    uint64_t segment_size;
    ZSTD_CCtx *zstd;      /* NULL for no compression */
    uint64_t next_number; /* to try in a file's name */
    uint64_t segments, bytes;
    struct buffer block;
};

struct stored_site {
    uint32_t id;
    const struct timeline_site *site;
};

/* A batch, and all that a segment must say for it to be read. */
struct merge_batch {
    struct batch batch;
    const struct timeline_process *process;
    struct clockmap clock;
    ARRAY(struct stored_site) sites;
};

/* Zeroed at first. */
struct merge_file {
    char *path; /* NULL between segments */
    struct composer composer;
    struct map sources; /* struct described_source */
};

/* Creates the folder if need be. */
void merge_folder_open(struct merge_folder *folder);
void merge_folder_close(struct merge_folder *folder);

/* Adds a batch, after starting the next segment if it must. */
void merge_file_add(struct merge_file *file, struct merge_folder *folder,
                    const struct merge_batch *batch, const uint8_t *body);

/* Seals the segment, if one has been started. */
void merge_file_seal(struct merge_file *file, struct merge_folder *folder);

#endif
