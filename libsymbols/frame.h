/* Places in the code, as commands show them. All text lasts until the input is closed. */
#ifndef LIBSYMBOLS_FRAME_H
#define LIBSYMBOLS_FRAME_H

#include <stdbool.h>
#include <stdint.h>

#include "common/alloc.h"

struct code_frame {
    const char *function; /* failing that "module+0x1a2b", or an address */
    const char *file;     /* NULL if unknown */
    const char *module;   /* its path; NULL for generated code */
    uint32_t line;        /* 0 if unknown */
    bool inlined;         /* into the next frame */
};

/* Innermost first. */
typedef ARRAY(struct code_frame) frame_list;

struct stack {
    frame_list frames;
    bool cut; /* outer frames are missing */
};

#endif
