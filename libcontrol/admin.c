#include "libcontrol/admin.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/message.h"
#include "libcontrol/view.h"

enum {
    LOCK_ATTEMPTS = 5000,
    LOCK_PAUSE_US = 1000,
};

void admin_name_bus(struct tbus_bus *bus, const char *option)
{
    const char *name = option ? option : getenv("TRACEBUS_BUS");
    *bus = (struct tbus_bus){0};
    if (tbus_bus_name(bus, name) != 0)
        die(STATUS_USAGE, "'%s' cannot name a bus; use up to %d letters, digits, dots, - and _",
            name, TBUS_MAX_BUS_NAME);
}

void admin_refuse(const struct tbus_bus *bus, int error)
{
    const char *cause = strerror(-error),
               *remedy = "check that " TBUS_SHM_FOLDER " is a writable tmpfs with room";
    if (error == -EACCES || error == -EPERM) {
        cause = "it belongs to another user";
        remedy = "choose another name with --bus, or join the group that its writerd was given";
    } else if (error == -EPROTONOSUPPORT) {
        cause = "it was made by a newer tracebus";
        remedy = "upgrade, or choose another name with --bus";
    } else if (error == -EPROTO) {
        cause = "it holds garbage";
        remedy = "start writerd, which replaces it";
    }
    die(STATUS_FAILURE, "cannot open bus '%s' (%s%s): %s; %s", bus->name, TBUS_SHM_FOLDER,
        tbus_control_name(bus).text, cause, remedy);
}

bool admin_lock_soon(int fd, enum tbus_lock which)
{
    for (int attempt = 0; attempt < LOCK_ATTEMPTS; attempt++) {
        if (tbus_lock(fd, which, F_WRLCK))
            return true;
        usleep(LOCK_PAUSE_US);
    }
    return false;
}

void admin_edit_filter(const struct tbus_bus *bus, int fd, struct tbus_filter *filter)
{
    if (!admin_lock_soon(fd, TBUS_LOCK_FILTER))
        die(STATUS_FAILURE, "a stopped tracebus command holds the filter of bus '%s'; end it",
            bus->name);
    *filter = bus->control->filters[atomic_load(&bus->control->filter_generation) % 2];
    filter->base[TBUS_FILTER_SIZE - 1] = '\0';
    filter->live[TBUS_FILTER_SIZE - 1] = '\0';
    filter->collect[TBUS_FILTER_SIZE - 1] = '\0';
}

static void reset_gates(void *bus, uint64_t id)
{
    struct view view;
    if (view_open(&view, bus, id) == VIEW_GOOD)
        view_reset_gates(&view);
    view_close(&view);
}

void admin_commit_filter(const struct tbus_bus *bus, int fd, const struct tbus_filter *filter)
{
    struct tbus_control *control = bus->control;
    uint32_t next = atomic_load(&control->filter_generation) + 1;
    control->filters[next % 2] = *filter;
    /* Count, then zero the gates: set_gate() does the converse. */
    atomic_store(&control->filter_generation, next);
    tbus_bus_each_region(bus, reset_gates, (void *)bus);
    tbus_lock(fd, TBUS_LOCK_FILTER, F_UNLCK);
}
