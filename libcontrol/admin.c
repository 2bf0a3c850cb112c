#include "libcontrol/admin.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/alloc.h"
#include "libcontrol/notes.h"
#include "libcontrol/view.h"

enum {
    LOCK_ATTEMPTS = 5000,
    LOCK_PAUSE_US = 1000,
};

char *admin_name_bus(struct tbus_bus *bus, const char *option)
{
    const char *name = option ? option : getenv("TRACEBUS_BUS");
    *bus = (struct tbus_bus){0};
    if (tbus_bus_name(bus, name) == 0)
        return NULL;
    return xasprintf("'%s' cannot name a bus; use up to %d letters, digits, dots, - and _", name,
                     TBUS_MAX_BUS_NAME);
}

char *admin_error_text(const struct tbus_bus *bus, int error)
{
    if (error == -EBUSY)
        return xasprintf("a stopped tracebus command holds the filter of bus '%s'; end it",
                         bus->name);
    const char *cause = strerror(-error),
               *remedy = "check that " TBUS_SHM_FOLDER " is a writable tmpfs with room";
    if (error == -EACCES || error == -EPERM) {
        cause = "it belongs to another user";
        remedy = "choose another name with --bus, or join the group that its writerd was given";
    } else if (error == -EPROTONOSUPPORT) {
        cause = "it was made by another version of tracebus";
        remedy = "drain it with that version's writerd and remove the file once its programs have "
                 "ended, or choose another name with --bus";
    } else if (error == -EPROTO) {
        cause = "it holds garbage";
        remedy = "start writerd, which replaces it";
    }
    return xasprintf("cannot open bus '%s' (%s%s): %s; %s", bus->name, TBUS_SHM_FOLDER,
                     tbus_control_name(bus).text, cause, remedy);
}

void admin_read_filter(const struct tbus_control *control, struct tbus_filter *filter)
{
    *filter = control->filters[atomic_load(&control->filter_generation) % 2];
    filter->base[TBUS_FILTER_SIZE - 1] = '\0';
    filter->live[TBUS_FILTER_SIZE - 1] = '\0';
    filter->collect[TBUS_FILTER_SIZE - 1] = '\0';
}

void admin_store_filter(struct tbus_control *control, const struct tbus_filter *filter)
{
    uint32_t next = atomic_load(&control->filter_generation) + 1;
    control->filters[next % 2] = *filter;
    /* Count, then zero the gates: set_gate() does the converse. */
    atomic_store(&control->filter_generation, next);
}

int admin_edit_filter(const struct tbus_bus *bus, int fd, struct tbus_filter *filter)
{
    for (int attempt = 0; !tbus_lock(fd, TBUS_LOCK_FILTER, F_WRLCK); attempt++) {
        if (attempt == LOCK_ATTEMPTS)
            return -EBUSY;
        usleep(LOCK_PAUSE_US);
    }
    admin_read_filter(bus->control, filter);
    return 0;
}

void admin_note_change(const struct tbus_bus *bus, const char *action, const char *globs)
{
    struct filter_note *note = &notes_of(bus->control)->filter;
    uint64_t made = atomic_load(&note->made);
    struct filter_change *change = &note->changes[made % NOTED_CHANGES];
    change->at = tbus_monotonic_ns();
    snprintf(change->text, sizeof change->text, "%s%s%s", action, *globs ? " " : "", globs);
    /* The change, then its count. The partner is the load in note_filter_changes(). */
    atomic_store(&note->made, made + 1);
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
    admin_store_filter(bus->control, filter);
    tbus_bus_each_region(bus, reset_gates, (void *)bus);
    tbus_lock(fd, TBUS_LOCK_FILTER, F_UNLCK);
}

static bool has_dead_overlay(const struct tbus_control *control, int fd)
{
    return control->filters[atomic_load(&control->filter_generation) % 2].collect[0] &&
           !tbus_is_locked(fd, TBUS_LOCK_COLLECT);
}

void admin_end_dead_overlay(const struct tbus_bus *bus, int fd)
{
    /* writerd cannot wait for the lock. Whoever has it, or comes later, will call us too. */
    if (!has_dead_overlay(bus->control, fd) || !tbus_lock(fd, TBUS_LOCK_FILTER, F_WRLCK))
        return;
    if (has_dead_overlay(bus->control, fd)) {
        struct tbus_filter filter;
        admin_read_filter(bus->control, &filter);
        filter.collect[0] = '\0';
        admin_note_change(bus, "collect ended", "");
        admin_commit_filter(bus, fd, &filter);
    }
    tbus_lock(fd, TBUS_LOCK_FILTER, F_UNLCK);
}
