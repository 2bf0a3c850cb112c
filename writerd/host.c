#include "writerd/host.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/message.h"
#include "common/number.h"
#include "libcontrol/abandoned.h"
#include "libcontrol/admin.h"
#include "libcontrol/notes.h"
#include "shm/lease.h"
#include "writerd/store/folder.h"

enum {
    MAX_GROUPS = 1024
};

_Noreturn static void refuse(const struct tbus_bus *bus, int error)
{
    die(STATUS_FAILURE, "%s", admin_error_text(bus, error));
}

static bool is_member(uid_t user, gid_t group)
{
    const struct passwd *entry = getpwuid(user);
    gid_t groups[MAX_GROUPS];
    int count = MAX_GROUPS;
    if (!entry || getgrouplist(entry->pw_name, entry->pw_gid, groups, &count) < 0)
        return false;
    while (count > 0 && groups[count - 1] != group)
        count--;
    return count > 0;
}

/* Root may open any bus, but must not serve one whose name a stranger took first. */
static bool is_squatted(const struct tbus_bus *bus, const struct host *host)
{
    if (geteuid() != 0 || bus->owner == 0)
        return false;
    if (host->group == NO_GROUP)
        return !host->settings->once;
    return bus->group != host->group && !is_member(bus->owner, host->group);
}

/* Returns a descriptor that holds the bus, or -errno; -EBUSY leaves the bus attached. */
static int claim(struct tbus_bus *bus, const struct host *host, int64_t deadline)
{
    gid_t group = host->group;
    const unsigned flags = TBUS_ATTACH_CREATE | TBUS_ATTACH_ADMIN;
    int fd = tbus_bus_attach(bus, flags);
    if (fd == -EPROTO && shm_unlink(tbus_control_name(bus).text) == 0) {
        say("the control object of bus '%s' held garbage, and has been replaced", bus->name);
        fd = tbus_bus_attach(bus, flags);
    }
    if (fd < 0)
        return fd;
    if (is_squatted(bus, host)) {
        tbus_bus_detach(bus);
        close(fd);
        return -EACCES;
    }
    while (!tbus_lock(fd, TBUS_LOCK_OWNER, F_WRLCK)) {
        if (!waited_before(deadline)) {
            close(fd);
            return -EBUSY;
        }
    }

    if (group != NO_GROUP && !(bus->shared && bus->group == group)) {
        if (fchown(fd, (uid_t)-1, group) != 0 || fchmod(fd, 0660) != 0)
            die(STATUS_FAILURE,
                "cannot open bus '%s' to the group: %s; run writerd as the bus's owner and a "
                "member of the group",
                bus->name, strerror(errno));
        bus->group = group;
        bus->shared = true;
    }
    return fd;
}

/* A collector changes nothing that is the bus's own writerd's to change. */
static void visit(struct host *host)
{
    host->fd = tbus_bus_attach(&host->bus, TBUS_ATTACH_CREATE | TBUS_ATTACH_ADMIN);
    if (host->fd < 0)
        refuse(&host->bus, host->fd);
    if (!tbus_lock(host->fd, TBUS_LOCK_COLLECT, F_WRLCK))
        die(STATUS_FAILURE, "another collect (pid %u) reads bus '%s'; wait until it has ended",
            host->bus.control->collector.pid, host->bus.name);
    tbus_lease_take(&host->bus.control->collector);
}

void host_open(struct host *host, const struct settings *settings, bool owns_bus, gid_t group)
{
    *host = (struct host){.settings = settings, .group = group, .owns_bus = owns_bus};
    char *bad_name = admin_name_bus(&host->bus, settings->bus);
    if (bad_name)
        die(STATUS_USAGE, "%s", bad_name);
    if (host->bus.is_default && group != NO_GROUP)
        die(STATUS_USAGE,
            "every user has a default bus of their own; name one to share with --bus");
    if (!owns_bus) {
        visit(host);
        return;
    }
    host->fd = claim(&host->bus, host, tbus_monotonic_ns() + PREDECESSOR_GRACE);
    if (host->fd == -EBUSY)
        die(STATUS_FAILURE,
            "another writerd (pid %u) drains bus '%s'; stop it, or choose another bus with --bus",
            host->bus.control->writerd.pid, host->bus.name);
    if (host->fd < 0)
        refuse(&host->bus, host->fd);
    host->bus.control->writerd.pid = (uint32_t)getpid();
    uint64_t events = settings->transient ? abandoned_buses_trim() : 0;
    if (events)
        say("freed the shared memory of earlier records that were killed, with %s events that they "
            "had not stored",
            count_text(events).text);
}

void host_edit_filter(const struct host *host, struct tbus_filter *filter)
{
    int error = admin_edit_filter(&host->bus, host->fd, filter);
    if (error)
        refuse(&host->bus, error);
}

/* A restart with the same --enable keeps what `tracebus enable` and `disable` have changed. */
static void publish_filter(struct host *host)
{
    const char *enable = host->settings->enable ? host->settings->enable : "";
    struct tbus_filter filter;
    host_edit_filter(host, &filter);
    if (strcmp(filter.base, enable) != 0) {
        strncpy(filter.base, enable, sizeof filter.base - 1);
        filter.live[0] = '\0';
    }
    if (host->orphans.count > 0 && !filter.live[0]) {
        struct tbus_filter earlier;
        admin_read_filter(host->orphans.items[host->orphans.count - 1].control, &earlier);
        memcpy(filter.live, earlier.live, sizeof filter.live);
    }
    memcpy(filter.slow, host->settings->trigger_slow, sizeof filter.slow);
    for (struct tbus_slow_rule *rule = filter.slow; rule < filter.slow + TBUS_MAX_SLOW_RULES;
         rule++) {
        double ticks = (double)rule->nanoseconds * (double)host->ticks_per_second / SECOND;
        rule->ticks = ticks < (double)INT64_MAX ? (uint64_t)ticks + 1 : INT64_MAX;
    }
    admin_commit_filter(&host->bus, host->fd, &filter);
}

void host_announce(struct host *host)
{
    struct tbus_control *control = host->bus.control;
    atomic_store(&control->ring_size, host->settings->ring_size);
    atomic_store(&control->on_full, host->settings->on_full);
    atomic_store(&control->flight, host->keeps_history);
    atomic_store(&control->ticks_per_second, host->ticks_per_second);
    atomic_store(&control->clock, host->settings->clock);
    publish_filter(host);
    struct daemon_note *note = &notes_of(control)->daemon;
    memset(note, 0, sizeof *note);
    snprintf(note->dir, sizeof note->dir, "%s", host->dir);
    tbus_lease_take(&control->writerd);
}

bool host_renew(struct host *host)
{
    static int64_t last_said;
    /* Producers can write here, and a wild write must not shut out those to come. */
    if (atomic_load(&host->bus.control->magic) != TBUS_CONTROL_MAGIC)
        atomic_store(&host->bus.control->magic, TBUS_CONTROL_MAGIC);
    struct stat file;
    if (!host->owns_bus || fstat(host->fd, &file) != 0 || file.st_nlink > 0)
        return false;
    struct tbus_bus bus = host->bus;
    int fd = claim(&bus, host, 0);
    if (fd < 0) {
        say_rarely(
            &last_said,
            "bus '%s' was removed and cannot be made again: %s; new processes are not recorded",
            bus.name, strerror(-fd));
        if (fd == -EBUSY)
            tbus_bus_detach(&bus);
        return false;
    }
    *array_push(&host->orphans) = (struct orphan){host->bus.control};
    close(host->fd);
    host->bus = bus;
    host->fd = fd;
    host_announce(host);
    say_rarely(&last_said,
               "bus '%s' was removed, perhaps by RemoveIPC in logind.conf; it has been made again",
               bus.name);
    return true;
}

void host_trigger(const struct host *host)
{
    atomic_fetch_add(&host->bus.control->triggers, 1);
}

static uint64_t count_triggers(const struct tbus_control *control, uint64_t *counted)
{
    /* The events that led up to them are then visible. The partner is tbus_raise_trigger(). */
    *counted = atomic_load(&control->triggers);
    return *counted - atomic_load(&control->triggers_served);
}

uint64_t host_count_triggers(struct host *host)
{
    uint64_t waiting = count_triggers(host->bus.control, &host->triggers_counted);
    for (size_t i = 0; i < host->orphans.count; i++)
        waiting += count_triggers(host->orphans.items[i].control,
                                  &host->orphans.items[i].triggers_counted);
    return waiting;
}

void host_serve_triggers(const struct host *host)
{
    /* Our reads of the rings come first. The partner is the acquire in may_overwrite(). */
    atomic_store(&host->bus.control->triggers_served, host->triggers_counted);
    for (size_t i = 0; i < host->orphans.count; i++)
        atomic_store(&host->orphans.items[i].control->triggers_served,
                     host->orphans.items[i].triggers_counted);
}

static bool holds_anything(const struct tbus_control *control)
{
    return atomic_load(&control->flight) ||
           control->filters[atomic_load(&control->filter_generation) % 2].live[0] ||
           atomic_load(&control->regionless.lost) != atomic_load(&control->regionless.stored) ||
           control->evicted.events != atomic_load(&control->evicted_stored);
}

static void note_region(void *found, uint64_t id)
{
    *(bool *)found = true;
}

void host_close(struct host *host)
{
    tbus_lease_drop_all();
    /* With this lock nobody maps the object, and nobody can start to. */
    bool needed =
        !tbus_lock(host->fd, TBUS_LOCK_MAPPED, F_WRLCK) || holds_anything(host->bus.control);
    /* Or the next member to start would make the bus anew, for itself alone. */
    needed |= host->bus.shared;
    tbus_bus_each_region(&host->bus, note_region, &needed);
    struct stat file;
    if ((!needed || host->settings->transient) && fstat(host->fd, &file) == 0 && file.st_nlink > 0)
        shm_unlink(tbus_control_name(&host->bus).text);
    tbus_bus_detach(&host->bus);
    close(host->fd);
    free(host->orphans.items);
}
