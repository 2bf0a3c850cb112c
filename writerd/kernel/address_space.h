/*
 * Where a process has its code. perf reports new mappings as they are made, which also serves a
 * process that has gone by the time we hear of it. /proc/PID/maps gives the rest.
 */
#ifndef WRITERD_KERNEL_ADDRESS_SPACE_H
#define WRITERD_KERNEL_ADDRESS_SPACE_H

#include "writerd/kernel/image.h"
#include "writerd/kernel/perf.h"

struct code_mapping {
    uint64_t start, end, offset, inode;
    char *path;
    bool opened;
    bool announced;          /* its module has been described in the journal */
    struct elf_image *image; /* once it is opened; NULL for generated code */
    uint64_t bias;           /* an address in the process, less this, is one in the image */
};

/* Empty when zeroed. */
struct address_space {
    ARRAY(struct code_mapping) mappings; /* in order */
    int64_t read_at, reading_took;
};

/* It replaces whatever it overlaps. */
void address_space_add(struct address_space *space, const struct perf_mapping *mapping);

/*
 * Adds what /proc lists for this thread. Returns false if it has been asked within `interval`, or
 * so lately that reading would take more than a small share of the time.
 */
bool address_space_read(struct address_space *space, pid_t tid, int64_t interval);

/* Returns NULL if no code is known there. The result is valid until the space changes. */
struct code_mapping *address_space_find(struct address_space *space, struct elf_images *images,
                                        pid_t tid, uint64_t address);

void address_space_copy(struct address_space *child, const struct address_space *parent);

/* Leaves it empty. */
void address_space_free(struct address_space *space);

/* Of the memory at one address. All zero if there is none. */
struct memory_sharing {
    bool is_shared;
    bool is_anonymous; /* it is shared, but only by fork() */
    uint64_t inode;
};

/* Returns false if the task's mappings cannot be read. */
bool address_space_sharing(pid_t tid, uint64_t address, struct memory_sharing *sharing);

#endif
