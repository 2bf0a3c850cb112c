/*
 * Where no wanted span links a trace's threads, each of several selectors reads a share of them. If
 * one thread has most of the events, they get slices of the time instead.
 */
#include "libanalysis/explain/instances.h"

#include <errno.h>
#include <strings.h>

#include "common/glob.h"
#include "libanalysis/explain/populations.h"
#include "libanalysis/losses.h"
#include "libanalysis/omitted.h"
#include "libanalysis/slices.h"

enum {
    SORTS = SPAN_FLOW + 1
};

struct name_state {
    const char *text; /* NULL until a span of it has been seen */
    bool wanted, is_pause;
    int64_t longest;
    struct population_tally *ungrouped[SORTS];
};

/* What is gathered about an open instance, if the query looks at fields or ids. */
struct candidate {
    struct field_list own, nested;
    bool has_id;
};

struct first_pass {
    const struct input *input;
    struct populations populations;
    struct map longest; /* by name: of its complete spans */
    struct thread_dealer dealer;
    bool skips_sites;
};

struct selector {
    struct first_pass *pass;
    struct intern_pool pool;
    const struct selection_query *query;
    struct input *input;
    struct span_run *run;
    bool inspects, filters;
    bool skims; /* another selector's slice */
    ARRAY(struct name_state) names;
    struct population_tallies tallies;
    int64_t reported;
    struct selection seen; /* only its flags and its lateness */
    struct thread_share share;
    pthread_t thread;
    _Atomic uint64_t events; /* so far, for showing progress */
    char apart[128];         /* from the next one, which another core writes to */
};

/* `name` is the pool's. */
static bool is_wanted(const void *context, const char *name)
{
    const struct selection_query *query = context;
    const char *const *only = query->only_names;
    if (!only)
        return strcmp(query->names, name) == 0 || tbus_filter_allows(query->names, name);
    while (*only && *only != name)
        only++;
    return *only;
}

static struct name_state *name_of(struct selector *selector, const struct timeline_site *site)
{
    struct name_state *name = array_at(&selector->names, site->name_index);
    if (!name->text) {
        name->text = intern_bytes(&selector->pool, site->info.name, strlen(site->info.name));
        name->wanted = is_wanted(selector->query, name->text);
        name->is_pause = is_pause_name(name->text);
        selector->seen.names_functions |= site->names_function;
    }
    return name;
}

static bool has_id(const struct selection_query *query, const struct tbus_event *event)
{
    enum tbus_family family = tbus_kind_traits(event->kind)->family;
    return (family == TBUS_FAMILY_ASYNC || family == TBUS_FAMILY_FLOW) && event->as.id == query->id;
}

/* Tells the instances round an event of its fields and its id. */
static void tell_enclosing(const struct selector *selector, const struct span *inside,
                           const struct tbus_event *event)
{
    bool matches = event && has_id(selector->query, event);
    if (!event || (!matches && event->site->field_count == 0))
        return;
    for (; inside; inside = inside->parent) {
        struct candidate *candidate = inside->user;
        if (candidate) {
            field_list_add(&candidate->nested, event);
            candidate->has_id |= matches;
        }
    }
}

static void note_own_event(const struct selector *selector, struct span *span,
                           const struct tbus_event *event)
{
    if (!event)
        return;
    tell_enclosing(selector, spans_inside(selector->run, timeline_thread(event)), event);
    struct candidate *candidate = span->user;
    if (candidate) {
        field_list_add(&candidate->own, event);
        candidate->has_id |= has_id(selector->query, event);
    }
}

static void on_opened(void *context, struct span *span, const struct tbus_event *begin)
{
    struct selector *selector = context;
    if (span->type == SPAN_BACKDATED)
        selector->reported = begin->ts;
    if (!selector->inspects)
        return;
    span->user =
        name_of(selector, span->site)->wanted ? xcalloc(1, sizeof(struct candidate)) : NULL;
    note_own_event(selector, span, begin);
}

static void on_stepped(void *context, struct span *flow, const struct tbus_event *step)
{
    note_own_event(context, flow, step);
}

static const struct tbus_field_value *find_field(const struct candidate *candidate,
                                                 const char *name)
{
    const struct tbus_field_value *own = field_list_find(&candidate->own, name);
    return own ? own : field_list_find(&candidate->nested, name);
}

static bool has_trace_id(const struct candidate *candidate, const char *field, size_t offset,
                         const char *trace_id)
{
    const struct tbus_field_value *value = find_field(candidate, field);
    return trace_id && value && value->type == TBUS_TYPE_STR &&
           value->size >= offset + TRACE_ID_DIGITS &&
           strncasecmp(value->data + offset, trace_id, TRACE_ID_DIGITS) == 0;
}

static bool is_chosen(const struct selection_query *query, const struct candidate *candidate)
{
    if (!candidate)
        return true;
    for (size_t i = 0; i < query->conditions.count; i++) {
        condition_list one = {.items = &query->conditions.items[i], .count = 1};
        bool is_own = field_list_find(&candidate->own, one.items->name);
        if (!field_conditions_hold(&one, is_own ? &candidate->own : &candidate->nested))
            return false;
    }
    const struct tbus_field_value *id = field_list_find(&candidate->own, "id");
    return !query->has_id || candidate->has_id ||
           has_trace_id(candidate, "traceparent", strlen("00-"), query->trace_id) ||
           has_trace_id(candidate, "trace_id", 0, query->trace_id) ||
           (id && !tbus_type_is_text(id->type) && id->number.u64 == query->id);
}

/* NULL if there are too many. */
static struct population_tally *tally_of(struct selector *selector, struct name_state *name,
                                         const struct span *span)
{
    enum span_type type = span->type == SPAN_BACKDATED ? SPAN_NESTED : span->type;
    const char *by = selector->query->by;
    const struct tbus_field_value *value = by && span->user ? find_field(span->user, by) : NULL;
    if (!value) {
        if (!name->ungrouped[type])
            name->ungrouped[type] = tallies_find(&selector->tallies, name->text, type, NULL);
        return name->ungrouped[type];
    }
    selector->seen.by_seen = true;
    struct tbus_field_value group = *value;
    group.name = by;
    group.data = value->data ? intern_bytes(&selector->pool, value->data, value->size) : NULL;
    return tallies_find(&selector->tallies, name->text, type, &group);
}

static void consider(struct selector *selector, struct name_state *name, const struct span *span)
{
    const struct selection_query *query = selector->query;
    selector->seen.name_seen = true;
    const struct tbus_thread *thread = &span->thread->info;
    if (selector->filters && !input_filter_passes(&query->where_begun, thread))
        return;
    bool chosen = is_chosen(query, span->user);
    struct population_tally *tally =
        chosen || !query->narrows ? tally_of(selector, name, span) : NULL;
    if (!tally)
        return;
    struct instance instance = {
        .population = tally->population,
        .process = thread->process->id,
        .thread_number = thread->number,
        .pid = thread->process->pid,
        .tid = thread->tid,
        .type = span->type,
        .id = span->id,
        .start = span->start,
        .end = span->end,
        .duration = span->duration,
        .reported = span->type == SPAN_BACKDATED ? selector->reported : span->end,
    };
    if (span->flaws)
        tallies_add_incomplete(&selector->tallies, tally, &instance,
                               span->flaws == SPAN_NO_END && !span->holds_loss);
    else
        tallies_add(&selector->tallies, tally, &instance, chosen);
}

static void note_lateness(struct selection *selection, int64_t lateness)
{
    if (lateness > selection->lateness)
        selection->lateness = lateness;
}

static void on_closed(void *context, struct span *span, const struct tbus_event *end)
{
    struct selector *selector = context;
    if (selector->skims)
        return;
    struct name_state *name = name_of(selector, span->site);
    if (!span->flaws && span->duration > name->longest)
        name->longest = span->duration;
    if (name->is_pause && span->type == SPAN_BACKDATED)
        note_lateness(&selector->seen, selector->reported - span->start);
    if (selector->inspects)
        note_own_event(selector, span, end);
    if (name->wanted && !span_is_only_steps(span, end, selector->input))
        consider(selector, name, span);
    struct candidate *candidate = selector->inspects ? span->user : NULL;
    if (candidate) {
        field_list_free(&candidate->own);
        field_list_free(&candidate->nested);
        free(candidate);
        span->user = NULL;
    }
}

/*
 * The instances that --keep-slow left out have no fields, so they count only where none is asked.
 */
static void add_omitted(struct selector *selector, const struct tbus_event *notice)
{
    const struct selection_query *query = selector->query;
    struct omitted_sum sum;
    if (query->by || (query->narrows && selector->inspects) ||
        !omitted_sum_read(&sum, notice, &query->where_begun))
        return;
    const char *name = intern_bytes(&selector->pool, sum.name, strlen(sum.name));
    struct population_tally *tally =
        is_wanted(query, name) ? tallies_find(&selector->tallies, name, sum.type, NULL) : NULL;
    if (tally)
        distribution_merge(&tally->durations, &sum.durations);
    distribution_free(&sum.durations);
}

static void on_event(void *context, const struct tbus_event *event, const struct span *inside)
{
    struct selector *selector = context;
    if (selector->skims)
        return;
    if (event->site->notice)
        add_omitted(selector, event);
    else if (selector->inspects && event->kind == TBUS_KIND_MARK)
        tell_enclosing(selector, inside, event);
    if (!loses_events(event))
        return;
    if (event->as.lost.reason != TBUS_LOSS_OVERWRITTEN)
        note_lateness(&selector->seen, event->ts - event->as.lost.start);
    selector->seen.has_losses = true;
    pthread_mutex_lock(&selector->pass->populations.lock);
    if (selector->query->lost)
        selector->query->lost(selector->query->context, event);
    pthread_mutex_unlock(&selector->pass->populations.lock);
}

/* Adds what a selector has noted beside its instances, and frees it. */
static void finish_selector(struct selector *selector)
{
    struct first_pass *pass = selector->pass;
    struct selection *selection = pass->populations.selection;
    selection->name_seen |= selector->seen.name_seen;
    selection->by_seen |= selector->seen.by_seen;
    selection->names_functions |= selector->seen.names_functions;
    selection->has_losses |= selector->seen.has_losses;
    note_lateness(selection, selector->seen.lateness);
    for (size_t i = 0; i < selector->names.count; i++) {
        const struct name_state *name = &selector->names.items[i];
        if (name->longest > (intptr_t)map_get(&pass->longest, (uintptr_t)name->text, 0))
            map_put(&pass->longest, (uintptr_t)name->text, 0, (void *)(intptr_t)name->longest);
    }
    intern_pool_free(&selector->pool);
    free(selector->names.items);
    tallies_finish(&selector->tallies);
    map_free(&selector->share.verdicts);
}

static void suggest_names(struct selection *selection, struct map *longest)
{
    for (size_t i = 0; i < SELECTION_SUGGESTIONS && longest->count > 0; i++) {
        const char *best = "";
        intptr_t best_duration = 0;
        map_for_each (entry, longest) {
            const char *name = (const char *)(uintptr_t)entry->key[0];
            intptr_t duration = (intptr_t)entry->value;
            if (duration > best_duration || (duration == best_duration && strcmp(name, best) < 0)) {
                best = name;
                best_duration = duration;
            }
        }
        selection->longest_names[i] = best;
        map_remove(longest, (uintptr_t)best, 0);
    }
    map_free(longest);
}

static bool needs_spans(void *context, const struct timeline_site *begin)
{
    return begin->function || name_of(context, begin)->wanted;
}

static struct span_consumer consumer_of(struct selector *selector)
{
    return (struct span_consumer){.context = selector,
                                  .opened = on_opened,
                                  .stepped = selector->inspects ? on_stepped : NULL,
                                  .closed = on_closed,
                                  .event = on_event,
                                  .spans_outlive_threads = true,
                                  .ignores_self = true,
                                  .run = &selector->run};
}

static void *select_instances(void *context)
{
    struct selector *selector = context;
    struct tbus_reader *reader = input_reader(selector->input);
    if (!selector->inspects)
        timeline_select_spans(reader);
    const struct timeline_span_filter filter = {
        .needs = needs_spans, .context = selector, .accounts = true, .ignores_self = true};
    if (!selector->inspects && selector->pass->populations.selection->contents.wants_others)
        timeline_filter_spans(reader, &filter);
    const struct span_consumer consumer = consumer_of(selector);
    spans_run(selector->input, &consumer);
    return NULL;
}

/* ---- In slices ---- */

static void enter_slice(void *context, const struct input *input, size_t slice)
{
    ((struct selector *)context)->skims = false;
}

static void leave_slice(void *context)
{
    ((struct selector *)context)->skims = true;
}

static void select_in_slices(struct input *input, struct selector *selectors, size_t count)
{
    struct slice_consumer consumers[MOST_SHARES];
    for (size_t i = 0; i < count; i++) {
        selectors[i].input = input;
        selectors[i].skims = true;
        consumers[i] = (struct slice_consumer){consumer_of(&selectors[i]), enter_slice, leave_slice,
                                               needs_spans};
    }
    slices_run(input, SLICES_FOR_DURATIONS, consumers, count);
}

/* ---- In shares. The first selector speaks for all. ---- */

static bool wants_thread(void *context, const struct timeline_process *process, uint32_t tid)
{
    return thread_share_has(&((struct selector *)context)->share, process->info.pid, tid);
}

/* Nested spans pair by their depth, so all of them are needed, or none. */
static bool wants_site(void *context, const struct timeline_site *site)
{
    struct selector *selector = context;
    if (is_keyed_site(site))
        return site->function || name_of(selector, site)->wanted;
    return tbus_kind_traits(site->kind)->family != TBUS_FAMILY_NESTED ||
           selector->pass->populations.selection->contents.wants_others;
}

static void report_damage(void *context, const char *message)
{
    const struct selector *selector = context;
    const struct input_config *config = input_config(selector->pass->input);
    /* What is wrong with the files as a whole was said when they were first opened. */
    if (selector->share.index == 0 && selector->input && config->report)
        config->report(config->context, message);
}

static void report_progress(void *context, const struct tbus_reader_totals *totals, bool ended)
{
    struct selector *selector = context;
    const struct input_config *config = input_config(selector->pass->input);
    selector->events = totals->events;
    if (selector->share.index > 0 || ended || !config->progress)
        return;
    struct tbus_reader_totals sum = *totals;
    for (size_t i = 1; i < selector->pass->dealer.count; i++)
        sum.events += selector[i].events;
    config->progress(config->context, &sum, false);
}

static int select_in_shares(struct first_pass *pass, struct selector *selectors)
{
    struct input_config config = *input_config(pass->input);
    config.wants_thread = wants_thread;
    config.wants_site = pass->skips_sites ? wants_site : NULL;
    config.report = report_damage;
    config.progress = report_progress;
    int error = 0;
    size_t opened = 0, started = 1;
    for (; opened < pass->dealer.count && !error; opened += !error) {
        config.context = &selectors[opened];
        error = input_again(&selectors[opened].input, pass->input, &config);
    }
    while (!error && started < opened &&
           pthread_create(&selectors[started].thread, NULL, select_instances,
                          &selectors[started]) == 0)
        started++;
    for (size_t i = 0; i < opened; i++) {
        if (i > 0 && i < started)
            pthread_join(selectors[i].thread, NULL);
        else if (!error)
            select_instances(&selectors[i]);
        timeline_add_totals(input_reader(pass->input),
                            tbus_reader_totals(input_reader(selectors[i].input)));
        input_free(selectors[i].input);
    }
    const struct input_config *own = input_config(pass->input);
    if (own->progress && !error)
        own->progress(own->context, tbus_reader_totals(input_reader(pass->input)), true);
    return error;
}

static size_t count_shares(const struct input *input, const struct trace_contents *contents,
                           bool skips_sites)
{
    bool is_large = tbus_reader_totals(input_reader(input))->bytes >= LEAST_SHARED_BYTES;
    bool needs_all_threads = (skips_sites ? contents->wants_keyed : contents->has_keyed) ||
                             contents->has_moving_spans || contents->has_filter_changes;
    /* Each share would load the symbols again. */
    return is_large && !needs_all_threads && !contents->has_functions ? shares_for_cpus() : 1;
}

int selection_read(struct selection *selection, struct intern_pool *pool, struct input *input,
                   const struct selection_query *query)
{
    *selection = (struct selection){.contents = trace_contents_of(input, pool, is_wanted, query)};
    const struct trace_contents *contents = &selection->contents;
    bool inspects = query->by || query->has_id || query->conditions.count > 0;
    /* If no site has the name, all are read for the names to suggest. */
    bool skips_sites =
        !inspects && contents->has_keyed && (contents->wants_keyed || contents->wants_others);
    size_t count = query->each ? 1 : count_shares(input, contents, skips_sites);
    struct first_pass pass = {.input = input,
                              .populations = {.selection = selection, .query = query},
                              .dealer.count = count,
                              .skips_sites = skips_sites};
    const struct input_filter *filter = &query->where_begun;
    struct selector *selectors = xcalloc(count, sizeof *selectors);
    for (size_t i = 0; i < count; i++) {
        struct selector *selector = &selectors[i];
        selector->pass = &pass;
        selector->pool.parent = pool;
        selector->query = query;
        selector->tallies = (struct population_tallies){&pass.populations, query, i};
        selector->inspects = inspects;
        selector->filters = filter->hosts || filter->pids.count > 0 || filter->tids.count > 0;
        selector->share = (struct thread_share){.dealer = &pass.dealer, .index = i};
    }
    int error = 0;
    if (count > 1 && !inspects && contents->wants_others && slices_beat_shares(input)) {
        select_in_slices(input, selectors, count);
    } else if (count > 1 || skips_sites) {
        error = select_in_shares(&pass, selectors);
    } else {
        selectors->input = input;
        select_instances(selectors);
    }
    for (size_t i = 0; i < count; i++)
        finish_selector(&selectors[i]);
    populations_finish(&pass.populations);
    suggest_names(selection, &pass.longest);
    map_free(&pass.dealer.owners);
    free(selectors);
    return pass.populations.too_many ? -E2BIG : error;
}
