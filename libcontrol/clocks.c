#include "libcontrol/clocks.h"

#include <string.h>

#define CALIBRATION (5 * MILLISECOND)
#define WIDEST_SPACING (100 * MILLISECOND)
#define SMALLEST_BREAK MILLISECOND

enum {
    STRAIGHT_WITHIN_NS = 100,
    MAX_HISTORY = 16384,
    MAX_EPOCHS = 256,
};

static int64_t since(const struct clock_sample *later, const struct clock_sample *earlier,
                     enum clock_column column)
{
    return (int64_t)((uint64_t)later->at[column] - (uint64_t)earlier->at[column]);
}

static double magnitude(double value)
{
    return value < 0 ? -value : value;
}

static double ticks_in(const struct clocks *clocks, int64_t nanoseconds)
{
    return (double)nanoseconds * clocks->ticks_per_raw_nanosecond;
}

static void append(struct clocks *clocks, const struct clock_sample *sample)
{
    clocks->history.ticks_per_second =
        (uint64_t)((double)since(sample, &clocks->started, COLUMN_TICKS) * SECOND /
                   (double)since(sample, &clocks->started, COLUMN_MONOTONIC));
    clocks->ticks_per_raw_nanosecond = (double)since(sample, &clocks->started, COLUMN_TICKS) /
                                       (double)since(sample, &clocks->started, COLUMN_RAW);
    clockmap_add(&clocks->history, sample);
    clocks->latest = *sample;
    clocks->latest_is_used = false;
}

void clocks_start(struct clocks *clocks)
{
    *clocks = (struct clocks){.time_offset = tbus_time_namespace_offset()};
    clocks->started = tbus_clock_sample();
    clockmap_add(&clocks->history, &clocks->started);
    struct clock_sample sample;
    do {
        nanosleep(&(struct timespec){0, CALIBRATION}, NULL);
        sample = tbus_clock_sample();
    } while (since(&sample, &clocks->started, COLUMN_MONOTONIC) < CALIBRATION);
    append(clocks, &sample);
    *array_push(&clocks->epochs) = (struct epoch){0, sample.at[COLUMN_TICKS], 0};
}

/* Whether the counter and the raw clock, which NTP never touches, agree on the time between. */
static bool counter_ran_evenly(const struct clocks *clocks, const struct clock_sample *later,
                               const struct clock_sample *earlier)
{
    double expected = ticks_in(clocks, since(later, earlier, COLUMN_RAW));
    return magnitude((double)since(later, earlier, COLUMN_TICKS) - expected) <=
           ticks_in(clocks, SMALLEST_BREAK) + expected / 500;
}

static bool stepped(const struct clock_sample *later, const struct clock_sample *earlier,
                    enum clock_column column)
{
    return magnitude((double)since(later, earlier, column) -
                     (double)since(later, earlier, COLUMN_MONOTONIC)) > SMALLEST_BREAK;
}

/* Shifts the sample into the history's ticks. Returns false if that took a new epoch. */
static bool continue_epoch(struct clocks *clocks, struct clock_sample *sample)
{
    struct epoch *epoch = &clocks->epochs.items[clocks->epochs.count - 1];
    int64_t ticks = sample->at[COLUMN_TICKS];
    sample->at[COLUMN_TICKS] = ticks + epoch->shift;
    if (counter_ran_evenly(clocks, sample, &clocks->latest)) {
        epoch->last = ticks;
        return true;
    }
    /* The break lies somewhere in the time since the last sample: both epochs may reach into it. */
    int64_t gap = (int64_t)ticks_in(clocks, since(sample, &clocks->latest, COLUMN_RAW));
    epoch->last += gap;
    sample->at[COLUMN_TICKS] = clocks->latest.at[COLUMN_TICKS] + gap;
    if (clocks->epochs.count == MAX_EPOCHS)
        memmove(clocks->epochs.items, clocks->epochs.items + 1,
                --clocks->epochs.count * sizeof *epoch);
    *array_push(&clocks->epochs) =
        (struct epoch){ticks - gap, ticks, sample->at[COLUMN_TICKS] - ticks};
    return false;
}

/* How far the middle sample lies from the line through the others, in nanoseconds. */
static double bend_at(const struct clock_sample *before, const struct clock_sample *middle,
                      const struct clock_sample *after, enum clock_column column)
{
    double share =
        (double)since(middle, before, COLUMN_TICKS) / (double)since(after, before, COLUMN_TICKS);
    return share * (double)since(after, before, column) - (double)since(middle, before, column);
}

/*
 * Whether the newest sample of the history says nothing that `next` does not. Each one that goes
 * moves the line a little further from those that went before, so the deviations add up.
 */
static bool latest_is_redundant(struct clocks *clocks, const struct clock_sample *next)
{
    const struct clock_sample *latest =
        &clocks->history.samples.items[clocks->history.samples.count - 1];
    const struct clock_sample *before = latest - 1;
    if (clocks->latest_is_used || since(next, before, COLUMN_MONOTONIC) > WIDEST_SPACING)
        return false;
    for (int column = COLUMN_MONOTONIC; column < CLOCK_COUNT; column++) {
        clocks->bend[column] += bend_at(before, latest, next, column);
        if (magnitude(clocks->bend[column]) > STRAIGHT_WITHIN_NS)
            return false;
    }
    return true;
}

static bool is_straight(const struct clock_sample *middle, double tolerance)
{
    bool straight = true;
    for (int column = COLUMN_MONOTONIC; column < CLOCK_COUNT; column++)
        straight &= magnitude(bend_at(middle - 1, middle, middle + 1, column)) <= tolerance;
    return straight;
}

/* A flight recorder looks far back, so the past loses the samples that tell least. */
static void thin(struct clockmap *history)
{
    struct clock_sample *samples = history->samples.items;
    size_t count = history->samples.count, older = count - count / 4, kept = 0;
    uint64_t tolerance = 1;
    for (size_t spare = 0; spare < count / 8 && (tolerance *= 2);) {
        spare = 0;
        for (size_t i = 1; i < older; i += 2)
            spare += is_straight(&samples[i], (double)tolerance);
    }
    /* Safe in place: an odd sample's neighbours are still where they were. */
    for (size_t i = 0; i < count; i++)
        if (i % 2 == 0 || i >= older || !is_straight(&samples[i], (double)tolerance))
            samples[kept++] = samples[i];
    history->samples.count = kept;
}

const char *clocks_observe(struct clocks *clocks, struct clock_sample sample)
{
    const char *broke = NULL;
    if (!continue_epoch(clocks, &sample))
        broke = "the CPU's counter jumped";
    if (stepped(&sample, &clocks->latest, COLUMN_BOOT))
        broke = "the machine was suspended";
    else if (stepped(&sample, &clocks->latest, COLUMN_REAL))
        broke = "the wall clock stepped";

    if (since(&sample, &clocks->latest, COLUMN_TICKS) <= 0 ||
        since(&sample, &clocks->latest, COLUMN_MONOTONIC) <= 0)
        return broke;
    if (!broke && latest_is_redundant(clocks, &sample))
        clocks->history.samples.count--;
    else
        memset(clocks->bend, 0, sizeof clocks->bend);
    if (clocks->history.samples.count >= MAX_HISTORY)
        thin(&clocks->history);
    append(clocks, &sample);
    return broke;
}

/* A wrecked region, or a process in another time namespace, must not bend everyone's time. */
void clocks_adopt(struct clocks *clocks, const struct clock_sample *sample)
{
    const struct clock_sample *started = &clocks->started;
    double age = (double)since(started, sample, COLUMN_RAW);
    if (sample->at[COLUMN_TICKS] > 0 && age > 0 && counter_ran_evenly(clocks, started, sample) &&
        magnitude((double)since(started, sample, COLUMN_MONOTONIC) - age) <=
            age / 500 + STRAIGHT_WITHIN_NS &&
        !stepped(started, sample, COLUMN_BOOT) && !stepped(started, sample, COLUMN_REAL))
        clockmap_add(&clocks->history, sample);
}

static bool lies_within(const struct clocks *clocks, const struct batch *batch, int64_t first,
                        uint64_t last)
{
    uint64_t slack = clocks->history.ticks_per_second;
    return (int64_t)batch->first_ticks >= first && batch->last_ticks <= last + slack;
}

static const struct epoch *epoch_of(const struct clocks *clocks, const struct batch *batch)
{
    const struct epoch *epochs = clocks->epochs.items;
    for (size_t i = clocks->epochs.count; i-- > 0;)
        if (lies_within(clocks, batch, epochs[i].first, (uint64_t)epochs[i].last))
            return &epochs[i];
    /* We may have been held up since the last sample. */
    const struct epoch *current = &epochs[clocks->epochs.count - 1];
    return lies_within(clocks, batch, current->first, tbus_counter()) ? current : NULL;
}

static void shift_batch(struct batch *batch, uint64_t shift)
{
    batch->first_ticks += shift;
    batch->last_ticks += shift;
}

bool clocks_place(const struct clocks *clocks, struct batch *batch, int64_t time_offset)
{
    if (batch->flags & BATCH_MONOTONIC) {
        shift_batch(batch, (uint64_t)clocks->time_offset - (uint64_t)time_offset);
        /* Without /proc, a time namespace may still put it anywhere. */
        return batch->first_ticks <= batch->last_ticks && batch->last_ticks < INT64_MAX / 2;
    }

    const struct epoch *epoch = epoch_of(clocks, batch);
    if (epoch)
        shift_batch(batch, (uint64_t)epoch->shift);
    return epoch != NULL;
}

void clocks_free(struct clocks *clocks)
{
    clockmap_free(&clocks->history);
    free(clocks->epochs.items);
}
