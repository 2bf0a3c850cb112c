/* The state behind spans.h, shared by spans.c (nested and backdated) and spans_keyed.c. */
#ifndef LIBANALYSIS_PAIRING_H
#define LIBANALYSIS_PAIRING_H

#include "common/map.h"
#include "libanalysis/spans.h"

/* What all the kinds of span need. */
struct pairing {
    struct input *input;
    struct span_consumer consumer;
    int64_t from, to;
    bool early;     /* the events so far lie before the window: the consumer has heard nothing */
    bool cut_short; /* the input goes on after the window */
    uint64_t serial;
    uint64_t filter_changes;
};

/* Async spans and flows: those that are paired by an id. */
struct keyed_spans;

struct keyed_spans *keyed_spans_new(struct pairing *pairing);

/* Takes an async or flow event that the filters select. */
void keyed_spans_add(struct keyed_spans *keyed, const struct tbus_event *event);

void keyed_spans_note_loss(struct keyed_spans *keyed, const struct tbus_event *loss);

/* Tells the consumer of those that were open when the window started. */
void keyed_spans_enter_window(struct keyed_spans *keyed);

/* Closes those still open, and frees everything. */
void keyed_spans_finish(struct keyed_spans *keyed);

static inline void pairing_announce(struct pairing *pairing, struct span *span,
                                    const struct tbus_event *begin)
{
    span->serial = ++pairing->serial;
    if (pairing->consumer.opened)
        pairing->consumer.opened(pairing->consumer.context, span, begin);
}

static inline void pairing_report(struct pairing *pairing, struct span *span,
                                  const struct tbus_event *end)
{
    if (pairing->consumer.closed)
        pairing->consumer.closed(pairing->consumer.context, span, end);
}

/* Turning a site off and on again can hide one span's end and the next one's begin. */
static inline bool pairing_filter_flickered(const struct pairing *pairing, uint64_t changes_before)
{
    return pairing->filter_changes - changes_before >= 2;
}

static inline int64_t at_least(int64_t floor, int64_t value)
{
    return value > floor ? value : floor;
}

#endif
