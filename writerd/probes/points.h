/* The places in a program at which probes go. */
#ifndef WRITERD_PROBES_POINTS_H
#define WRITERD_PROBES_POINTS_H

#include "writerd/probes/instructions.h"
#include "writerd/probes/spec.h"

/* Probes on one instruction fire in this order. */
enum probe_role {
    PROBE_BEGIN,
    PROBE_REENTRY,  /* a begin, unless the call is already open and has only jumped here */
    PROBE_RETURNED, /* in the caller, just after the call */
    PROBE_END,      /* on the way out of a function, or a USDT probe */
    PROBE_ESCAPE,   /* on a jump after which only the caller can see the end */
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
    struct return_slot slot;      /* of the call that begins or ends */
    unsigned condition;           /* without which a hit means nothing */
    bool is_stepped;
    const char *left_out; /* the function that is called after this end, or NULL */
};

struct probe_points {
    ARRAY(struct probe_point) list;
};

static inline struct probe_point point_on(const struct instruction *at, enum probe_role role)
{
    return (struct probe_point){
        .role = role, .file = at->file, .address = at->address, .is_stepped = !at->is_emulated};
}

#endif
