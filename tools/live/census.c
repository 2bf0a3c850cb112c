#include "tools/live/census.h"

#include <errno.h>
#include <tracebus/bus.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/glob.h"
#include "common/message.h"
#include "libcontrol/admin.h"
#include "libcontrol/notes.h"

#define LONGEST_SILENCE (5 * SECOND)

const struct option_spec bus_options[] = {
    {"bus", "NAME", "the bus (TRACEBUS_BUS, or your default bus)", option_text},
    {0},
};

static void attach(struct census *census, unsigned flags)
{
    census->fd = tbus_bus_attach(&census->bus, TBUS_ATTACH_ADMIN | flags);
    if (census->fd == -ENOENT && !flags)
        return;
    if (census->fd < 0)
        die(STATUS_FAILURE, "%s", admin_error_text(&census->bus, census->fd));
    admin_end_dead_overlay(&census->bus, census->fd);
}

static void detach(struct census *census)
{
    if (!census->bus.control)
        return;
    tbus_bus_detach(&census->bus);
    close(census->fd);
}

void census_open(struct census *census, const char *bus, bool create)
{
    *census = (struct census){0};
    char *bad_name = admin_name_bus(&census->bus, bus);
    if (bad_name)
        die(STATUS_USAGE, "%s", bad_name);
    view_survive_truncation();
    view_raise_file_limit();
    attach(census, create ? TBUS_ATTACH_CREATE : 0);
}

void census_forget(struct census *census, size_t index)
{
    struct live_region *region = census->regions.items[index];
    census->regions.items[index] = census->regions.items[--census->regions.count];
    view_close(&region->view);
    free(region->rings.items);
    free(region);
}

void census_close(struct census *census)
{
    while (census->regions.count > 0)
        census_forget(census, 0);
    free(census->regions.items);
    map_free(&census->seen);
    detach(census);
}

static void add_region(void *context, uint64_t id)
{
    struct census *census = context;
    if (map_get(&census->seen, id, 0) || id == census->bus.control->evicted.region)
        return;
    struct view view;
    enum view_state state = view_open(&view, &census->bus, id);
    if (state == VIEW_OTHER_VERSION) {
        say("%s%s is from another version of libbus, and is left out", TBUS_SHM_FOLDER,
            tbus_region_name(&census->bus, id).text);
        map_put(&census->seen, id, 0, census);
    }
    if (state != VIEW_GOOD && state != VIEW_WRECKED) {
        view_close(&view);
        return;
    }
    struct live_region *region = aligned_alloc(_Alignof(struct live_region), sizeof *region);
    if (!region)
        abort();
    *region = (struct live_region){.view = view, .wrecked = state == VIEW_WRECKED};
    region->source = view_source(&region->view);
    *array_push(&census->regions) = region;
    map_put(&census->seen, id, 0, census);
}

static void update_region(struct live_region *region)
{
    /* Death first: after it, the rings that we find are all there will ever be. */
    region->dead = region->dead || !view_is_alive(&region->view);
    region->wrecked = region->wrecked || !view_is_sound(&region->view);
    while (!region->wrecked && view_has_new_ring(&region->view)) {
        const struct tbus_ring_map *map = view_next_ring(&region->view);
        region->wrecked = !map;
        if (map)
            cursor_start(array_push(&region->rings), *map, (struct cursor_mark){0});
    }
}

static int by_pid(const void *a, const void *b)
{
    const struct source *left = &(*(struct live_region *const *)a)->source;
    const struct source *right = &(*(struct live_region *const *)b)->source;
    if (left->pid != right->pid)
        return left->pid < right->pid ? -1 : 1;
    if (left->process != right->process)
        return left->process < right->process ? -1 : 1;
    return (left->id > right->id) - (left->id < right->id);
}

/* Whether writerd has taken its memory back. */
static bool is_gone(const struct live_region *region)
{
    const struct tbus_region *shared = region->view.shared;
    return region->dead && (!shared || atomic_load(&shared->magic) != TBUS_REGION_MAGIC);
}

void census_update(struct census *census)
{
    struct stat file;
    if (!census->bus.control || (fstat(census->fd, &file) == 0 && file.st_nlink == 0)) {
        detach(census);
        attach(census, 0);
    }
    if (!census->bus.control)
        return;
    tbus_bus_each_region(&census->bus, add_region, census);
    for (size_t i = census->regions.count; i-- > 0;) {
        update_region(census->regions.items[i]);
        if (is_gone(census->regions.items[i]))
            census_forget(census, i);
    }
    if (census->regions.count > 0)
        qsort(census->regions.items, census->regions.count, sizeof(void *), by_pid);
}

bool census_has_writerd(const struct census *census)
{
    return census->bus.control && tbus_lease_is_held(&census->bus.control->writerd);
}

bool census_is_flight(const struct census *census)
{
    return census->bus.control && atomic_load(&census->bus.control->flight);
}

const char *census_state(const struct live_region *region)
{
    if (region->wrecked)
        return "wrecked";
    if (region->dead)
        return "ended";
    return atomic_load(&region->view.shared->closed) ? "closed" : "running";
}

uint64_t census_ringless(const struct live_region *region)
{
    return region->view.shared ? atomic_load(&region->view.shared->ringless.lost) : 0;
}

double census_fill(const struct cursor *cursor)
{
    const struct tbus_ring *ring = cursor->map.ring;
    uint64_t tail = atomic_load(&ring->tail), head = cursor_head(cursor);
    if (tail < atomic_load(&ring->oldest))
        return 1;
    uint64_t held = tbus_ring_records_between(&cursor->map, tail, head);
    return held < cursor->map.capacity ? (double)held / (double)cursor->map.capacity : 1;
}

/* Since a change, the gate is unset until the site next runs: the bus's filter is the best guess.
 */
static bool is_enabled(const struct view *view, const struct tbus_filter *filter,
                       const struct site_definition *site)
{
    uint32_t gate = view_gate(view, site->id);
    if (gate != TBUS_GATE_ASK)
        return gate != TBUS_GATE_OFF;
    bool allowed = tbus_filter_allows(filter->base, site->name);
    allowed = tbus_filter_amend(filter->live, site->name, allowed);
    return tbus_filter_amend(filter->collect, site->name, allowed);
}

/* Each of a server's thousand workers has the same sites, so they are merged as they come. */
static void add_site(struct census_sites *sites, struct map *known,
                     const struct site_definition *site, uint64_t process, bool enabled)
{
    uint64_t names = XXH3_64bits_withSeed(site->name, strlen(site->name),
                                          XXH3_64bits(site->file, strlen(site->file)));
    uint64_t place = (uint64_t)site->kind << 32 | site->line;
    size_t number = (uintptr_t)map_get(known, names, place);
    if (!number) {
        *array_push(&sites->list) =
            (struct census_site){xstrdup(site->name), xstrdup(site->file), site->line, site->kind};
        number = sites->list.count;
        map_put(known, names, place, (void *)number);
    }
    /* A process may have it in several regions, which come one after another. */
    struct census_site *merged = &sites->list.items[number - 1];
    merged->processes += merged->last_run != process;
    merged->last_run = process;
    if (enabled) {
        merged->enabled += merged->last_enabled != process;
        merged->last_enabled = process;
    }
}

static int by_name(const void *a, const void *b)
{
    const struct census_site *left = a, *right = b;
    int order = strcmp(left->name, right->name);
    order = order ? order : strcmp(left->file, right->file);
    return order ? order : (left->line > right->line) - (left->line < right->line);
}

struct census_sites census_sites(const struct census *census)
{
    struct census_sites sites = {0};
    if (!census->bus.control)
        return sites;
    struct map known = {0};
    struct tbus_filter filter;
    struct entry_copy entry;
    struct site_definition site;
    admin_read_filter(census->bus.control, &filter);
    for (size_t i = 0; i < census->regions.count; i++) {
        const struct live_region *region = census->regions.items[i];
        const struct view *view = &region->view;
        if (region->dead || region->wrecked)
            continue;
        uint64_t offset = 0;
        for (uint32_t id, type; view_next_entry(view, &offset, &id, &type);)
            if (view_read_entry(view, id, &entry) && entry_to_site(&entry, &site))
                add_site(&sites, &known, &site, region->source.process,
                         is_enabled(view, &filter, &site));
    }
    map_free(&known);
    if (sites.list.count > 0)
        qsort(sites.list.items, sites.list.count, sizeof *sites.list.items, by_name);
    return sites;
}

void census_sites_free(struct census_sites *sites)
{
    for (size_t i = 0; i < sites->list.count; i++) {
        free(sites->list.items[i].name);
        free(sites->list.items[i].file);
    }
    free(sites->list.items);
}

static void warn_of_miss(const struct tbus_glob *glob)
{
    char *text = xasprintf("%.*s", (int)glob->size, glob->text);
    say("warning: '%s' matches no site that has run so far, and is kept for later ones; %s", text,
        access(text, F_OK) == 0 ? "it names a file here, so put globs in quotes"
                                : "'tracebus status --sites' lists them");
    free(text);
}

void census_warn_of_misses(struct census *census, const char *globs)
{
    census_update(census);
    struct census_sites sites = census_sites(census);
    for (struct tbus_glob glob; tbus_glob_next(&globs, &glob);) {
        size_t i = 0;
        while (i < sites.list.count && !tbus_glob_matches(&glob, sites.list.items[i].name))
            i++;
        if (i == sites.list.count)
            warn_of_miss(&glob);
    }
    census_sites_free(&sites);
}

static char *writerd_obstacle(const struct census *census)
{
    struct tbus_control *control = census->bus.control;
    if (!control)
        return xstrdup("no writerd and no process is on this bus; start 'writerd --dir DIR', or "
                       "name another bus with --bus");
    if (tbus_lease_is_held(&control->collector))
        return NULL;
    if (!census_has_writerd(census))
        return xasprintf("no writerd is running, and the rings keep their %s events; start "
                         "'writerd --dir DIR'",
                         census_is_flight(census) ? "latest" : "first");
    const struct daemon_note *note = &notes_of(control)->daemon;
    int error = atomic_load(&note->write_error);
    if (error)
        return xasprintf("writerd cannot write: %s; check its folder and the disk",
                         strerror(error));
    int64_t seen_at = atomic_load(&note->seen_at);
    if (seen_at && seen_at < tbus_monotonic_ns() - LONGEST_SILENCE)
        return xstrdup(
            "writerd has stalled; check that it is not stopped, and that its disk answers");
    return NULL;
}

char *census_obstacle(const struct census *census, const struct census_sites *sites)
{
    char *obstacle = writerd_obstacle(census);
    if (obstacle || !sites)
        return obstacle;
    size_t running = 0, enabled = 0;
    for (size_t i = 0; i < census->regions.count; i++)
        running += strcmp(census_state(census->regions.items[i]), "running") == 0;
    for (size_t i = 0; i < sites->list.count; i++)
        enabled += sites->list.items[i].enabled;
    if (running == 0)
        return xstrdup("no process is on this bus; check that it calls tbus_open(), and that its "
                       "user and TRACEBUS_BUS match");
    if (sites->list.count == 0)
        return xstrdup("no process has reached an event yet; check that it was built without "
                       "TBUS_DISABLE");
    if (enabled == 0)
        return xstrdup("every site is disabled; see 'tracebus status --sites', and use 'tracebus "
                       "enable'");
    return NULL;
}
