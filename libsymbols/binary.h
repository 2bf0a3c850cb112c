/* What a build's files say about an address. */
#ifndef LIBSYMBOLS_BINARY_H
#define LIBSYMBOLS_BINARY_H

#include "libsymbols/files.h"
#include "libsymbols/frame.h"
#include "libsymbols/ranges.h"

enum {
    MAX_INLINE_DEPTH = 64
};

struct binary {
    struct build_files files;
    range_list symbols, units;
    struct map functions; /* by unit: a range_list, made at first need */
};

void binary_open(struct binary *binary, const struct build *build, struct symbol_folders *folders);

/*
 * Appends the frames at an address: those inlined there, then their host. Appends none if no
 * function is known to hold it. Names are still mangled, and belong to the binary.
 */
void binary_look_up(struct binary *binary, uint64_t address, frame_list *frames);

void binary_close(struct binary *binary);

#endif
