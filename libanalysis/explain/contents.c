#include "libanalysis/explain/contents.h"

#include "common/evidence.h"
#include "common/glob.h"

bool is_pause_name(const char *name)
{
    return tbus_filter_allows("gc,*.gc,gc.*", name);
}

struct survey {
    struct trace_contents contents;
    struct intern_pool *pool;
    bool (*is_wanted)(const void *query, const char *name);
    const void *query;
};

static void note_site(void *context, const struct timeline_site *site)
{
    struct survey *survey = context;
    struct trace_contents *contents = &survey->contents;
    const char *name = intern_bytes(survey->pool, site->info.name, strlen(site->info.name));
    enum tbus_family family = tbus_kind_traits(site->kind)->family;
    bool is_wanted = site->function || survey->is_wanted(survey->query, name);
    contents->has_keyed |= is_keyed_site(site);
    contents->wants_keyed |= is_wanted && is_keyed_site(site);
    contents->wants_others |=
        is_wanted && (family == TBUS_FAMILY_NESTED || family == TBUS_FAMILY_BACKDATED);
    contents->has_moving_spans |= family == TBUS_FAMILY_TASK;
    contents->has_backdated |= family == TBUS_FAMILY_BACKDATED;
    contents->has_waits |= strcmp(name, evidence_sites[EVIDENCE_WAIT].name) == 0 ||
                           strcmp(name, evidence_sites[EVIDENCE_WAKEUP].name) == 0;
    contents->has_pauses |= family == TBUS_FAMILY_BACKDATED && is_pause_name(name);
    contents->has_functions |= site->function;
    contents->has_filter_changes |= is_filter_site(&site->info);
}

struct trace_contents trace_contents_of(const struct input *input, struct intern_pool *pool,
                                        bool (*is_wanted)(const void *query, const char *name),
                                        const void *query)
{
    struct input *again;
    if (input_again(&again, input, input_config(input)) != 0)
        return (struct trace_contents){.has_moving_spans = true};
    struct survey survey = {.pool = pool, .is_wanted = is_wanted, .query = query};
    struct timeline_survey found = {.site = note_site, .context = &survey};
    timeline_survey(input_reader(again), &found);
    survey.contents.has_moving_spans |= found.has_named_ends;
    input_free(again);
    return survey.contents;
}
