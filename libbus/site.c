/* Copies sites into the table, and sets their gates from the filter. */
#include "common/glob.h"
#include "libbus/state.h"
#include "libbus/text.h"

static size_t name_size(const char *name)
{
    return tbus_text_size(name, TBUS_MAX_NAME);
}

/* Of a long path, the end says most. */
static const char *file_tail(const struct tbus_site *site)
{
    size_t size = tbus_text_size(site->file, SIZE_MAX);
    return site->file + (size > TBUS_MAX_NAME ? size - TBUS_MAX_NAME : 0);
}

/* The texts of a site in the order of its payload; NULL after the last. */
static const char *text_at(const struct tbus_site *site, uint32_t index)
{
    if (index < 2)
        return index == 0 ? site->name : file_tail(site);
    return index - 2 < site->field_count ? site->fields[index - 2].name : NULL;
}

/* Equal sites share an entry, so a plugin that is loaded again adds nothing. */
uint64_t tbus_site_hash(const struct tbus_site *site)
{
    uint64_t hash = tbus_mix((uint64_t)site->line << 16 | site->kind);
    const char *text;
    for (uint32_t i = 0; (text = text_at(site, i)); i++)
        hash = tbus_hash(hash + (i < 2 ? 0 : site->fields[i - 2].type), text, name_size(text));
    return hash;
}

size_t tbus_site_payload_size(const struct tbus_site *site)
{
    size_t size = sizeof(struct tbus_site_payload) + site->field_count;
    const char *text;
    for (uint32_t i = 0; (text = text_at(site, i)); i++)
        size += name_size(text) + 1;
    return size;
}

static void write_payload(uint8_t *out, const struct tbus_site *site)
{
    struct tbus_site_payload fixed = {site->line, site->kind, site->field_count};
    out = tbus_copy(out, &fixed, sizeof fixed);
    for (uint32_t i = 0; i < site->field_count; i++)
        *out++ = (uint8_t)site->fields[i].type;
    const char *text;
    for (uint32_t i = 0; (text = text_at(site, i)); i++) {
        out = tbus_copy(out, text, name_size(text));
        *out++ = '\0';
    }
}

static void point_at(struct tbus_site *site, const void *gate)
{
    /* Release: the partner is the acquire in tbus_is_on_(). */
    __atomic_store_n(&site->gate, (const uint32_t *)gate, __ATOMIC_RELEASE);
}

struct tbus_entry *tbus_site_entry(struct tbus_site *site)
{
    struct tbus_presence *process = tbus_ready_process();
    if (!process)
        return NULL;
    const uint32_t *gate = __atomic_load_n(&site->gate, __ATOMIC_ACQUIRE); /* see point_at() */
    if ((uintptr_t)gate - (uintptr_t)process->table < process->table_size)
        return (struct tbus_entry *)gate;

    uint64_t hash = tbus_site_hash(site);
    struct tbus_entry *entry = tbus_table_find(hash);
    if (!entry && (entry = tbus_table_claim(hash, tbus_site_payload_size(site)))) {
        write_payload(entry->payload, site);
        tbus_table_publish(entry, TBUS_ENTRY_SITE);
    }
    if (entry)
        point_at(site, &entry->gate);
    return entry;
}

static bool filter_allows(const struct tbus_filter *filter, const struct tbus_site *site)
{
    const char *own = tbus_program.config.enable, *name = site->name;
    const char *base = *own ? own : filter->base;
    /* Whichever spans a filter selects need their tasks, so only an exclusion turns those off. */
    bool allowed = site->kind == TBUS_KIND_TASK ? tbus_filter_amend(base, name, true)
                                                : tbus_filter_allows(base, name);
    return tbus_filter_amend(filter->collect, name, tbus_filter_amend(filter->live, name, allowed));
}

/* The shortest limit that a slow rule sets for this site, or 0. */
static uint64_t slow_ticks_of(const struct tbus_filter *filter, const struct tbus_site *site)
{
    uint64_t shortest = 0;
    enum tbus_edge edge = tbus_kind_traits(site->kind)->edge;
    if (edge != TBUS_EDGE_BEGIN && edge != TBUS_EDGE_END && site->kind != TBUS_KIND_SPAN)
        return 0;
    for (int i = 0; i < TBUS_MAX_SLOW_RULES && filter->slow[i].nanoseconds; i++) {
        const struct tbus_slow_rule *rule = &filter->slow[i];
        uint64_t ticks = tbus_program.monotonic ? rule->nanoseconds : rule->ticks;
        if (tbus_filter_allows(rule->glob, site->name) && (!shortest || ticks < shortest))
            shortest = ticks;
    }
    return shortest;
}

static uint32_t open_gate(const struct tbus_site *site, struct tbus_entry *entry,
                          uint64_t slow_ticks)
{
    uint32_t shape = tbus_shape_of(tbus_entry_id(entry), site->fields, site->field_count);
    atomic_store(&entry->slow_ticks, slow_ticks);
    if (slow_ticks || site->kind == TBUS_KIND_TRIGGER)
        return TBUS_GATE_WATCHED;
    /* A plugin's own copy does not find its writer the way that the shortcuts do. */
    if (site->kind == TBUS_KIND_SPAN || site->kind == TBUS_KIND_STACK ||
        !tbus_writer_is_thread_local() || !tbus_has_fast_paths())
        return shape;
    if (site->kind == TBUS_KIND_BEGIN || site->kind == TBUS_KIND_END)
        return shape | TBUS_GATE_NESTS;
    return shape | (tbus_stamp_is_ordered(site->kind) ? TBUS_GATE_ORDERED : TBUS_GATE_FAST);
}

/*
 * Whoever changes the filter counts the generation and then zeroes the gates. We store the gate and
 * then check the generation. All four are sequentially consistent, so no stale gate survives.
 */
static bool set_gate(const struct tbus_site *site, struct tbus_entry *entry)
{
    const struct tbus_control *control = tbus_program.config.bus.control;
    uint32_t generation;
    bool allowed;
    do {
        generation = atomic_load(&control->filter_generation);
        const struct tbus_filter *filter = &control->filters[generation % 2];
        allowed = filter_allows(filter, site);
        if (entry)
            atomic_store(&entry->gate, allowed ? open_gate(site, entry, slow_ticks_of(filter, site))
                                               : TBUS_GATE_OFF);
    } while (generation != atomic_load(&control->filter_generation));

    /* The same reasoning holds for tbus_close(). */
    if (entry && atomic_load(&tbus_program.opens) == 0)
        atomic_store(&entry->gate, TBUS_GATE_ASK);
    return allowed;
}

int tbus_enabled(struct tbus_site *site)
{
    if (atomic_load(&tbus_program.opens) == 0) {
        point_at(site, &tbus_program.closed_gate);
        return 0;
    }
    if (tbus_self.in_setup)
        return 0;
    tbus_process_attach();
    struct tbus_entry *entry = tbus_site_entry(site);
    uint32_t gate =
        entry ? atomic_load_explicit(&entry->gate, memory_order_relaxed) : TBUS_GATE_ASK;
    return gate == TBUS_GATE_ASK ? set_gate(site, entry) : gate != TBUS_GATE_OFF;
}
