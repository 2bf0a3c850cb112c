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
    bool named;           /* `function` is a name, and no offset or address */
};

/* Innermost first. */
typedef ARRAY(struct code_frame) frame_list;

struct stack {
    frame_list frames;
    bool cut; /* outer frames are missing */
};

/* Whether a path is that of a library which the system has installed, or of libbus. */
bool is_library_module(const char *path);

/*
 * The innermost frame of the user's own code, or NULL. That is code which does not come from a
 * library that the system has installed, from a language's standard library or from libbus.
 */
const struct code_frame *stack_user_frame(const struct stack *stack);

/* The library function through which that frame's code was left, such as fsync; or NULL. */
const struct code_frame *stack_library_entry(const struct stack *stack);

#endif
