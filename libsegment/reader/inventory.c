#include "libsegment/reader/inventory.h"

#include <errno.h>

#include "common/compare.h"
#include "libsegment/intern.h"

static bool add_file(void *context, const char *path, bool given)
{
    struct inventory *inventory = context;
    struct segment *segment;
    enum probe_result result = segment_probe(inventory->walk.reading, path, given, &segment);
    if (result == PROBE_SEGMENT) {
        if (!segment->trailer)
            catalog_survey(segment);
        segment_close_descriptor(segment);
        *array_push(&inventory->segments) = segment;
    }
    return result != PROBE_TOO_EARLY;
}

static int compare_segments(const void *left, const void *right)
{
    const struct segment *a = *(struct segment *const *)left, *b = *(struct segment *const *)right;
    int64_t a_first = a->covers[COLUMN_MONOTONIC].first,
            b_first = b->covers[COLUMN_MONOTONIC].first;
    int order = memcmp(&a->stated_origin, &b->stated_origin, sizeof a->stated_origin);
    if (order == 0)
        order = COMPARE(a_first, b_first);
    return order ? order : COMPARE(a->identity, b->identity);
}

static void find_boot(struct inventory *inventory, struct segment *segment)
{
    const struct origin *origin = &segment->stated_origin;
    struct boot_reader *boot = intern_find(&inventory->boots_by_origin, origin, sizeof *origin);
    if (!boot) {
        boot = boot_reader_new(segment->reading, origin);
        boot->rank = inventory->boots.count;
        intern_add(&inventory->boots_by_origin, origin, sizeof *origin, boot);
        *array_push(&inventory->boots) = boot;
    }
    segment->origin = &boot->origin;
}

/* A file that has lost everything, its origin included, is no sign of a second boot. */
static enum tbus_timebase natural_clock(const struct inventory *inventory)
{
    const struct origin *origin = NULL;
    for (size_t i = 0; i < inventory->segments.count; i++) {
        const struct segment *segment = inventory->segments.items[i];
        if (period_is_empty(segment->covers[COLUMN_MONOTONIC]))
            continue;
        if (origin && origin != segment->origin)
            return TBUS_TIME_REAL;
        origin = segment->origin;
    }
    return inventory->offsets.count > 0 ? TBUS_TIME_REAL : TBUS_TIME_MONOTONIC;
}

static void account(struct inventory *inventory, struct segment *segment)
{
    struct tbus_reader_totals *totals = &segment->reading->totals;
    struct boot_reader *boot = segment_boot(segment);
    for (size_t i = 0; i < inventory->offsets.count && totals->clock == TBUS_TIME_REAL; i++)
        if (strcmp(inventory->offsets.items[i].host, boot->origin.host) == 0)
            segment->offset = time_bounded(inventory->offsets.items[i].nanoseconds);

    segment->boot_start = boot->oldest =
        time_min(boot->oldest, segment->covers[COLUMN_MONOTONIC].first);
    totals->bytes += segment->end;
    map_put(&inventory->identities, (uintptr_t)boot, segment->identity, segment);
    totals->segments = inventory->identities.count;
    struct period period = segment_period(segment);
    if (period_is_empty(period))
        return;
    if (boot->steady_offset == 0)
        boot->steady_offset = time_bounded(period.first - segment->covers[COLUMN_MONOTONIC].first);
    period_extend(&inventory->covers, period);
    period_extend(&inventory->shown, segment_shown_period(segment));
    period = period_is_empty(inventory->shown) ? inventory->covers : inventory->shown;
    totals->first = period.first;
    totals->last = period.last;
}

static int find_segments(struct inventory *inventory)
{
    struct tbus_reader_totals *totals = &inventory->walk.reading->totals;
    size_t known = inventory->segments.count;
    for (size_t i = 0; i < inventory->paths.count; i++) {
        int error = paths_walk(&inventory->walk, inventory->paths.items[i]);
        if (error && !inventory->walk.repeated)
            return error;
    }
    inventory->walk.repeated = true;

    size_t count = inventory->segments.count;
    if (count > known)
        qsort(inventory->segments.items + known, count - known, sizeof(struct segment *),
              compare_segments);
    for (size_t i = known; i < count; i++)
        find_boot(inventory, inventory->segments.items[i]);
    if (totals->clock == TBUS_TIME_AUTO)
        totals->clock = natural_clock(inventory);
    for (size_t i = known; i < count; i++)
        account(inventory, inventory->segments.items[i]);
    return 0;
}

static bool has_host(const struct inventory *inventory, const char *host)
{
    for (size_t i = 0; i < inventory->boots.count; i++)
        if (strcmp(inventory->boots.items[i]->origin.host, host) == 0)
            return true;
    return false;
}

static void warn_of_idle_offsets(const struct inventory *inventory)
{
    struct reading *reading = inventory->walk.reading;
    for (size_t i = 0; i < inventory->offsets.count && inventory->boots.count > 0; i++) {
        const char *host = inventory->offsets.items[i].host;
        if (reading->totals.clock != TBUS_TIME_REAL)
            reading_say(reading,
                        "warning: the offset for '%s' has no effect; choose the real clock", host);
        else if (!has_host(inventory, host))
            reading_say(reading,
                        "warning: the offset for '%s' matches no host; name one such as '%s'", host,
                        inventory->boots.items[0]->origin.host);
    }
}

int inventory_open(struct inventory *inventory, struct reading *reading, const char *const *paths,
                   size_t path_count, const struct tbus_reader_options *options)
{
    inventory->walk = (struct path_walk){reading, add_file, inventory};
    inventory->covers = inventory->shown = PERIOD_EMPTY;
    for (size_t i = 0; i < path_count; i++)
        *array_push(&inventory->paths) = xstrdup(paths[i]);
    for (size_t i = 0; i < options->offset_count; i++)
        *array_push(&inventory->offsets) = (struct tbus_host_offset){
            xstrdup(options->offsets[i].host), options->offsets[i].nanoseconds};

    int error = find_segments(inventory);
    if (!error)
        warn_of_idle_offsets(inventory);
    if (error || inventory->segments.count > 0 || (reading->follow && path_count > 0))
        return error;
    if (reading->totals.damaged_blocks > 0)
        return -EMEDIUMTYPE;
    reading_say(
        reading,
        "no segments in %s; either nothing has been recorded, or writerd or tracebus record "
        "wrote to another folder",
        path_count == 1 ? paths[0] : "the paths given");
    return -ENODATA;
}

void inventory_refresh(struct inventory *inventory)
{
    find_segments(inventory);
}

void inventory_hand_over(struct inventory *inventory)
{
    for (; inventory->handed_over < inventory->segments.count; inventory->handed_over++) {
        struct segment *segment = inventory->segments.items[inventory->handed_over];
        boot_reader_add(segment_boot(segment), segment);
    }
}

void inventory_free(struct inventory *inventory)
{
    for (size_t i = 0; i < inventory->boots.count; i++)
        boot_reader_free(inventory->boots.items[i]);
    for (size_t i = 0; i < inventory->segments.count; i++)
        segment_free(inventory->segments.items[i]);
    for (size_t i = 0; i < inventory->paths.count; i++)
        free(inventory->paths.items[i]);
    for (size_t i = 0; i < inventory->offsets.count; i++)
        free((char *)inventory->offsets.items[i].host);
    free(inventory->boots.items);
    free(inventory->segments.items);
    free(inventory->paths.items);
    free(inventory->offsets.items);
    map_free(&inventory->boots_by_origin);
    map_free(&inventory->identities);
    map_free(&inventory->walk.known);
}
