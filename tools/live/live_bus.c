#include "tools/live/live_bus.h"

#include <errno.h>
#include <tracebus/bus.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/compare.h"
#include "common/glob.h"
#include "common/message.h"
#include "libcontrol/admin.h"
#include "libcontrol/notes.h"

#define LONGEST_SILENCE (5 * SECOND)

const struct option_spec bus_options[] = {
    {"bus", "NAME", "the bus (TRACEBUS_BUS, or your default bus)", option_text},
    {0},
};

static void attach(struct live_bus *live, unsigned flags)
{
    live->fd = tbus_bus_attach(&live->bus, TBUS_ATTACH_ADMIN | flags);
    if (live->fd == -ENOENT && !flags)
        return;
    if (live->fd < 0)
        die(STATUS_FAILURE, "%s", admin_error_text(&live->bus, live->fd));
    admin_end_dead_overlay(&live->bus, live->fd);
}

static void detach(struct live_bus *live)
{
    if (!live->bus.control)
        return;
    tbus_bus_detach(&live->bus);
    close(live->fd);
}

void live_open(struct live_bus *live, const char *bus, bool create)
{
    *live = (struct live_bus){0};
    char *bad_name = admin_name_bus(&live->bus, bus);
    if (bad_name)
        die(STATUS_USAGE, "%s", bad_name);
    view_survive_truncation();
    view_raise_file_limit();
    attach(live, create ? TBUS_ATTACH_CREATE : 0);
}

void live_forget(struct live_bus *live, size_t index)
{
    struct live_region *region = live->regions.items[index];
    live->regions.items[index] = live->regions.items[--live->regions.count];
    view_close(&region->view);
    free(region->rings.items);
    free(region);
}

void live_close(struct live_bus *live)
{
    while (live->regions.count > 0)
        live_forget(live, 0);
    free(live->regions.items);
    map_free(&live->seen);
    detach(live);
}

static void add_region(void *context, uint64_t id)
{
    struct live_bus *live = context;
    if (map_get(&live->seen, id, 0) || id == live->bus.control->evicted.region)
        return;
    struct view view;
    enum view_state state = view_open(&view, &live->bus, id);
    if (state == VIEW_OTHER_VERSION) {
        say("%s%s is from another version of libbus, and is left out", TBUS_SHM_FOLDER,
            tbus_region_name(&live->bus, id).text);
        map_put(&live->seen, id, 0, live);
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
    *array_push(&live->regions) = region;
    map_put(&live->seen, id, 0, live);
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
    return COMPARE(left->id, right->id);
}

/* Whether writerd has taken its memory back. */
static bool is_gone(const struct live_region *region)
{
    const struct tbus_region *shared = region->view.shared;
    return region->dead && (!shared || atomic_load(&shared->magic) != TBUS_REGION_MAGIC);
}

void live_update(struct live_bus *live)
{
    struct stat file;
    if (!live->bus.control || (fstat(live->fd, &file) == 0 && file.st_nlink == 0)) {
        detach(live);
        attach(live, 0);
    }
    if (!live->bus.control)
        return;
    tbus_bus_each_region(&live->bus, add_region, live);
    for (size_t i = live->regions.count; i-- > 0;) {
        update_region(live->regions.items[i]);
        if (is_gone(live->regions.items[i]))
            live_forget(live, i);
    }
    if (live->regions.count > 0)
        qsort(live->regions.items, live->regions.count, sizeof(void *), by_pid);
}

bool live_has_writerd(const struct live_bus *live)
{
    return live->bus.control && tbus_lease_is_held(&live->bus.control->writerd);
}

bool live_is_flight(const struct live_bus *live)
{
    return live->bus.control && atomic_load(&live->bus.control->flight);
}

const char *live_state(const struct live_region *region)
{
    if (region->wrecked)
        return "wrecked";
    if (region->dead)
        return "ended";
    return atomic_load(&region->view.shared->closed) ? "closed" : "running";
}

uint64_t live_ringless(const struct live_region *region)
{
    return region->view.shared ? atomic_load(&region->view.shared->ringless.lost) : 0;
}

double live_fill(const struct ring_cursor *cursor)
{
    const struct tbus_ring *ring = cursor->map.ring;
    uint64_t tail = atomic_load(&ring->tail), head = cursor_head(cursor);
    if (tail < atomic_load(&ring->oldest))
        return 1;
    uint64_t held = tbus_ring_records_between(&cursor->map, tail, head);
    return held < cursor->map.capacity ? (double)held / (double)cursor->map.capacity : 1;
}

/*
 * Since a change, the gate is unset until the site next runs: the bus's filter is the best guess.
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
static void add_site(struct live_sites *sites, struct map *known,
                     const struct site_definition *site, uint64_t process, bool enabled)
{
    uint64_t names = XXH3_64bits_withSeed(site->name, strlen(site->name),
                                          XXH3_64bits(site->file, strlen(site->file)));
    uint64_t place = (uint64_t)site->kind << 32 | site->line;
    size_t number = (uintptr_t)map_get(known, names, place);
    if (!number) {
        *array_push(&sites->list) =
            (struct live_site){xstrdup(site->name), xstrdup(site->file), site->line, site->kind};
        number = sites->list.count;
        map_put(known, names, place, (void *)number);
    }
    /* A process may have it in several regions, which come one after another. */
    struct live_site *merged = &sites->list.items[number - 1];
    merged->processes += merged->last_run != process;
    merged->last_run = process;
    if (enabled) {
        merged->enabled += merged->last_enabled != process;
        merged->last_enabled = process;
    }
}

static int by_name(const void *a, const void *b)
{
    const struct live_site *left = a, *right = b;
    int order = strcmp(left->name, right->name);
    order = order ? order : strcmp(left->file, right->file);
    return order ? order : COMPARE(left->line, right->line);
}

struct live_sites live_sites(const struct live_bus *live)
{
    struct live_sites sites = {0};
    if (!live->bus.control)
        return sites;
    struct map known = {0};
    struct tbus_filter filter;
    struct entry_copy entry;
    struct site_definition site;
    admin_read_filter(live->bus.control, &filter);
    for (size_t i = 0; i < live->regions.count; i++) {
        const struct live_region *region = live->regions.items[i];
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

void live_sites_free(struct live_sites *sites)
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

void live_warn_of_misses(struct live_bus *live, const char *globs)
{
    live_update(live);
    struct live_sites sites = live_sites(live);
    for (struct tbus_glob glob; tbus_glob_next(&globs, &glob);) {
        size_t i = 0;
        while (i < sites.list.count && !tbus_glob_matches(&glob, sites.list.items[i].name))
            i++;
        if (i == sites.list.count)
            warn_of_miss(&glob);
    }
    live_sites_free(&sites);
}

static char *writerd_obstacle(const struct live_bus *live)
{
    struct tbus_control *control = live->bus.control;
    if (!control)
        return xstrdup("no writerd and no process is on this bus; start 'writerd --dir DIR', or "
                       "name another bus with --bus");
    if (tbus_lease_is_held(&control->collector))
        return NULL;
    if (!live_has_writerd(live))
        return xasprintf("no writerd is running, and the rings keep their %s events; start "
                         "'writerd --dir DIR'",
                         live_is_flight(live) ? "latest" : "first");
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

char *live_obstacle(const struct live_bus *live, const struct live_sites *sites)
{
    char *obstacle = writerd_obstacle(live);
    if (obstacle || !sites)
        return obstacle;
    size_t running = 0, enabled = 0;
    for (size_t i = 0; i < live->regions.count; i++)
        running += strcmp(live_state(live->regions.items[i]), "running") == 0;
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
