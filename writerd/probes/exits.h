/* Where the calls of a function of x86-64 code begin and end. */
#ifndef WRITERD_PROBES_EXITS_H
#define WRITERD_PROBES_EXITS_H

#include "libsymbols/probes/program.h"
#include "writerd/probes/points.h"

/* Adds the points for a function's begin and ends. Returns NULL, or why it cannot be probed. */
const char *exits_find(struct probe_points *points, const struct span_spec *spec,
                       const struct elf_program *program, const struct elf_file *file,
                       const struct elf_symbol *function);

#endif
