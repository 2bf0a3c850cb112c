/* What sorts of events a trace holds, going by its definitions alone. */
#ifndef LIBANALYSIS_EXPLAIN_CONTENTS_H
#define LIBANALYSIS_EXPLAIN_CONTENTS_H

#include "libanalysis/explain/intern.h"

struct trace_contents {
    bool links_threads; /* by flows, async spans, tasks, or scopes that end on another thread */
    bool has_waits;     /* the kernel's evidence of holders and wakers */
    bool has_pauses, has_functions, has_filter_changes;
};

/*
 * Opens the files once more. If it cannot, it assumes that they link threads. It also interns the
 * names: ties between causes go by their addresses, which must not depend on who met them first.
 */
struct trace_contents trace_contents_of(const struct input *input, struct intern_pool *pool);

/* Whether a back-dated span of this name stops every thread of its process. */
bool is_pause_name(const char *name);

#endif
