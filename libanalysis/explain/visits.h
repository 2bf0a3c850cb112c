/* A visit is one track's unbroken work on a flow, from a hop to a departure. */
#ifndef LIBANALYSIS_EXPLAIN_VISITS_H
#define LIBANALYSIS_EXPLAIN_VISITS_H

#include "libanalysis/explain/walk.h"

/* The first hop of the visit that `last` belongs to. */
const struct hop *visit_first_hop(const struct walk *walk, const struct hop *last);

/* The begin of the async span, of the flow's id, in which the track of `hop` serves it; or NULL. */
const struct hop *visit_async_span(const struct hop *hop);

/* The outermost span round a hop that was opened for its flow: after the flow was sent. Or NULL. */
const struct span_record *span_opened_for(const struct hop *hop);

/* When the track of `hop` turned to another request, or STILL_OPEN if it had not by `until`. */
int64_t time_moved_on(const struct hop *hop, int64_t until);

/* The name of the span, async or not, that was opened for the visit of `hop`; or NULL. */
const char *visit_name(const struct hop *hop);

/* Whether typical instances wait for work of the name that the visit of `hop` has. */
bool visit_is_usually_awaited(const struct walk *walk, const struct hop *hop);

/* The opposite, but false while the typical instances themselves are being walked. */
bool visit_is_known_unawaited(const struct walk *walk, const struct hop *hop);

/* The visit that sent the flow on to `arrival`. */
struct departure visit_before(const struct walk *walk, const struct hop *arrival);

/*
 * Of the visits to other tracks up to the hop `latest`, the one whose answer `track` waited for
 * last, if it went on at `ts`. Visits from before the track's own first hop of the flow are
 * upstream.
 */
struct departure visit_answering(const struct walk *walk, const struct hop *latest,
                                 struct track *track, int64_t ts);

/* The flows that the track of `arrival` served from `from` on, not counting its batch. */
uint64_t visits_ahead(const struct hop *arrival, int64_t from);

#endif
