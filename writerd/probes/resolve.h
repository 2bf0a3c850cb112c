/* From a --span to the places in a program at which its probes go. */
#ifndef WRITERD_PROBES_RESOLVE_H
#define WRITERD_PROBES_RESOLVE_H

#include "writerd/probes/exits.h"

/*
 * Adds the span's points, or none if the program lacks its names. Returns NULL, or why it cannot
 * be probed, which the caller frees.
 */
char *resolve_span(struct probe_points *points, const struct span_spec *spec,
                   const struct elf_program *program);

/*
 * Says which name the program lacks, and what the user may have meant. The caller frees it.
 * `may_come` tells whether a library or a program that it starts later might well have the name.
 */
char *resolve_describe_absence(const struct span_spec *spec, const struct elf_program *program,
                               bool *may_come);

#endif
