/* What all the parts of one reader share. */
#ifndef LIBSEGMENT_READER_READING_H
#define LIBSEGMENT_READER_READING_H

#include <zstd.h>

#include "libsegment/reader/names.h"

/* Times are kept within this of zero, so that no sum or difference of two overflows. */
#define TIME_LIMIT ((INT64_C(1) << 62) - 1)

/* Two files may convert the same ticks this differently. */
#define TIME_SLACK MILLISECOND

struct reading {
    struct tbus_reader_totals totals;
    void (*report)(void *context, const char *message);
    void *context;
    bool follow;
    bool evidence;
    int64_t from, to;               /* the time to decode, on the reader's clock */
    int64_t window_from, window_to; /* the caller's, which lies within that */
    int64_t recent_from; /* switches and evidence before the window matter from here on */
    bool wants_open_spans, forgoes_keyed, is_brief, only_spans;
    struct timeline_selection selection;
    struct timeline_span_filter span_filter;
    struct timeline_share_counts share_counts;
    struct names names;

    struct segment *with_descriptor[TIMELINE_MAX_DESCRIPTORS];
    size_t opened;        /* files so far: the oldest descriptor goes first */
    struct buffer window; /* on the file that is being scanned */
    ZSTD_DCtx *zstd;
    size_t bytes_pending; /* in batches that wait for their time */
    size_t bytes_running; /* in cursors */
};

void reading_say(struct reading *reading, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

static inline int64_t time_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t time_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline int64_t time_bounded(int64_t time)
{
    return time_max(time_min(time, TIME_LIMIT), -TIME_LIMIT);
}

/* A length of time; it is empty if first > last. */
struct period {
    int64_t first, last;
};

#define PERIOD_EMPTY ((struct period){TIME_LIMIT, -TIME_LIMIT})

static inline bool period_is_empty(struct period period)
{
    return period.first > period.last;
}

static inline void period_include(struct period *period, int64_t time)
{
    period->first = time_min(period->first, time_bounded(time));
    period->last = time_max(period->last, time_bounded(time));
}

static inline void period_extend(struct period *period, struct period more)
{
    if (period_is_empty(more))
        return;
    period_include(period, more.first);
    period_include(period, more.last);
}

static inline bool reading_is_windowed(const struct reading *reading)
{
    return reading->window_from > INT64_MIN || reading->window_to < INT64_MAX;
}

/* Whether some extents may go unread, so that outlines must stand in for them. */
static inline bool reading_skips(const struct reading *reading)
{
    return reading_is_windowed(reading) || reading->selection.shares > 0;
}

/* Whether a period on the reader's clock may hold something to decode. */
static inline bool reading_wants(const struct reading *reading, struct period period,
                                 bool may_be_evidence)
{
    int64_t from = may_be_evidence && reading->is_brief ? reading->recent_from : reading->from;
    return period.last + TIME_SLACK >= time_min(from, reading->from) &&
           period.first - TIME_SLACK <= reading->to;
}

#endif
