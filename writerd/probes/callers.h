/* The places to which a function returns. */
#ifndef WRITERD_PROBES_CALLERS_H
#define WRITERD_PROBES_CALLERS_H

#include "writerd/probes/points.h"

struct callers {
    struct probe_points returns; /* after the direct calls in its own file; free its `items` */
    bool has_others;             /* that file also reaches it in some other way */
    bool is_exported;
};

/* At each point, the registers `kept` are as the function left them. */
struct callers callers_find(const struct elf_file *file, uint64_t function, unsigned kept);

#endif
