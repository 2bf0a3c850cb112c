/* What sorts of events a trace holds, going by its definitions alone. */
#ifndef LIBANALYSIS_EXPLAIN_CONTENTS_H
#define LIBANALYSIS_EXPLAIN_CONTENTS_H

#include "libanalysis/explain/intern.h"

struct trace_contents {
    bool has_keyed;        /* flows or async spans */
    bool has_moving_spans; /* of tasks, or scopes that end on another thread */
    bool has_waits;        /* the kernel's evidence of holders and wakers */
    bool has_backdated, has_pauses, has_functions, has_filter_changes;
    bool wants_keyed, wants_others; /* sites of that sort have a wanted name, or may have */
};

/* Opens the files once more. If it cannot, it assumes that spans move. */
struct trace_contents trace_contents_of(const struct input *input, struct intern_pool *pool,
                                        bool (*is_wanted)(const void *query, const char *name),
                                        const void *query);

/* Whether the programs' own events can lead from one thread to another. */
static inline bool contents_link_threads(const struct trace_contents *contents)
{
    return contents->has_keyed || contents->has_moving_spans;
}

static inline bool is_keyed_site(const struct timeline_site *site)
{
    enum tbus_family family = tbus_kind_traits(site->kind)->family;
    return family == TBUS_FAMILY_FLOW || family == TBUS_FAMILY_ASYNC;
}

/* Whether a back-dated span of this name stops every thread of its process. */
bool is_pause_name(const char *name);

#endif
