#include "libsegment/reader/survey.h"

/* `sources` has, by pid, the last source that was seen to have spans. */
static void survey_sites(struct catalog *catalog, struct timeline_survey *survey,
                         struct map *sources)
{
    map_for_each (entry, &catalog->sites) {
        const struct timeline_site *site = entry->value;
        survey->site(survey->context, site);
        if (tbus_kind_traits(site->kind)->edge == TBUS_EDGE_NONE)
            continue;
        /* Two processes may yet turn out to be one, and then they have one pid. */
        uint64_t source = entry->key[0];
        const struct timeline_process *process = &catalog_process(catalog, source)->process;
        void *last = map_get(sources, (uintptr_t)process->origin, process->info.pid);
        void *own = (void *)(uintptr_t)(source | 1);
        survey->has_split_threads |= last && last != own;
        map_put(sources, (uintptr_t)process->origin, process->info.pid, own);
    }
}

static void survey_extents(const struct catalog *catalog, const struct timeline_survey *survey)
{
    for (size_t i = 0; i < catalog->extents.count; i++) {
        const struct extent *extent = &catalog->extents.items[i];
        if (!period_is_empty(extent->covers))
            survey->extent(survey->context, catalog_reader_period(catalog, extent->covers).last,
                           extent->end - catalog_extent_start(catalog, i));
    }
}

/* `counts` has each stream's events so far. */
static void survey_streams(const struct catalog *catalog, struct timeline_survey *survey,
                           struct map *counts)
{
    struct decoder in = catalog_outline(catalog);
    for (struct batch run; in.at != in.end && decode_batch_header(&in, &run);) {
        uint64_t events = run.to.written - run.from.written;
        if (run.loss || run.flags & BATCH_EVIDENCE || events == 0)
            continue;
        uint64_t sum = (uintptr_t)map_get(counts, run.source, run.stream) + events;
        map_put(counts, run.source, run.stream, (void *)(uintptr_t)sum);
        survey->events += events;
        survey->busiest = sum > survey->busiest ? sum : survey->busiest;
    }
}

void survey_inventory(struct inventory *inventory, struct timeline_survey *survey)
{
    struct map sources = {0}, counts = {0};
    inventory->walk.reading->selection.shares = 1; /* so that catalogs look at their outlines */
    for (size_t i = 0; i < inventory->segments.count; i++) {
        struct catalog *catalog = catalog_hold(inventory->segments.items[i]);
        survey->has_named_ends |= catalog->has_named_ends;
        survey_sites(catalog, survey, &sources);
        survey_streams(catalog, survey, &counts);
        if (survey->extent)
            survey_extents(catalog, survey);
        catalog_release(catalog);
    }
    map_free(&sources);
    map_free(&counts);
}
