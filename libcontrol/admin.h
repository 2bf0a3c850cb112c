/* The bus as writerd and the tracebus command handle it. */
#ifndef LIBCONTROL_ADMIN_H
#define LIBCONTROL_ADMIN_H

#include "shm/shm.h"

/* Takes --bus, else TRACEBUS_BUS, else the default. Returns NULL, or why not in words, to free. */
char *admin_name_bus(struct tbus_bus *bus, const char *option);

/* The cause and the remedy, to free, for an error of tbus_bus_attach() or admin_edit_filter(). */
char *admin_error_text(const struct tbus_bus *bus, int error);

/* Copies the current filter. Without the lock, a change under way may show. */
void admin_read_filter(const struct tbus_control *control, struct tbus_filter *filter);

/* Makes the filter current. The caller then resets the gates. */
void admin_store_filter(struct tbus_control *control, const struct tbus_filter *filter);

/* Locks the filter and copies it. Returns 0, or -EBUSY if another command is stuck holding it. */
int admin_edit_filter(const struct tbus_bus *bus, int fd, struct tbus_filter *filter);

/* Has the change that is about to be committed marked on the timeline. */
void admin_note_change(const struct tbus_bus *bus, const char *action, const char *globs);

/* Makes the edited filter the bus's, in every process, and unlocks it. */
void admin_commit_filter(const struct tbus_bus *bus, int fd, const struct tbus_filter *filter);

/* Takes back `collect --enable`, unless a collector holds its lock through another descriptor. */
void admin_end_dead_overlay(const struct tbus_bus *bus, int fd);

#endif
