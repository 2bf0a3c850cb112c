/* Where a function of x86-64 code ends, and which probe can safely see that. */
#ifndef WRITERD_PROBES_EXITS_H
#define WRITERD_PROBES_EXITS_H

#include "libsymbols/probes/program.h"
#include "writerd/probes/spec.h"

enum probe_role {
    PROBE_BEGIN,
    PROBE_REENTRY, /* a begin, unless the call is already open and has only jumped here */
    PROBE_END,     /* on a ret instruction, or a USDT probe */
    PROBE_RETURN,  /* the kernel's return probe */
    PROBE_ESCAPE,  /* on a jump after which the end cannot be seen */
    PROBE_ROLES,
};

static inline enum span_side probe_side(enum probe_role role)
{
    return role == PROBE_BEGIN || role == PROBE_REENTRY ? SIDE_BEGIN : SIDE_END;
}

struct probe_point {
    enum probe_role role;
    const struct elf_file *file;
    uint64_t address;
    const struct usdt_site *usdt; /* or NULL */
};

struct probe_points {
    ARRAY(struct probe_point) list;
};

/*
 * Adds the points for a function's begin and ends. With `may_unwind` it puts a return probe on no
 * frame that an exception could cross. Returns NULL, or why the function cannot be probed.
 */
const char *exits_find(struct probe_points *points, const struct elf_program *program,
                       const struct elf_file *file, const struct elf_symbol *function,
                       bool may_unwind);

#endif
