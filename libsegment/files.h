/* What segments are called, and which of them writerd has put in a folder. */
#ifndef LIBSEGMENT_FILES_H
#define LIBSEGMENT_FILES_H

#include <stdbool.h>
#include <stdint.h>

#include "common/alloc.h"

bool path_has_suffix(const char *path, const char *suffix);

/* Whether it ends like the name of a segment, sealed or open. */
bool path_names_segment(const char *path);

/* The length of the path that a segment has once it is sealed. */
size_t path_sealed_length(const char *path);

/* Each of these returns a path to free. */
char *segment_sealed_path(const char *path);
char *segment_open_path(const char *path);

/* For a segment that writerd opens now. `nonce` tells it from those of other hosts and folders. */
char *segment_new_path(const char *folder, uint64_t number, uint32_t nonce);

struct listed_segment {
    char *path;
    uint64_t number;
    uint64_t size;
    int64_t modified; /* on the wall clock */
    bool open;
};

struct segment_listing {
    ARRAY(struct listed_segment) files; /* oldest first */
};

/* The files with names that segment_new_path() gives. It is empty if the folder cannot be read. */
struct segment_listing segment_listing_read(const char *folder);
void segment_listing_free(struct segment_listing *listing);

#endif
