/* The bus as writerd and the tracebus command handle it. */
#ifndef LIBCONTROL_ADMIN_H
#define LIBCONTROL_ADMIN_H

#include "shm/shm.h"

/* Takes --bus, else TRACEBUS_BUS, else the default. Exits with a message if it is no valid name. */
void admin_name_bus(struct tbus_bus *bus, const char *option);

/* Exits with the cause and the remedy for an error of tbus_bus_attach(). */
_Noreturn void admin_refuse(const struct tbus_bus *bus, int error);

/* Waits a moment for a lock that is only ever held briefly. False if it did not come. */
bool admin_lock_soon(int fd, enum tbus_lock which);

/* Copies the current filter. Without the lock, a change under way may show. */
void admin_read_filter(const struct tbus_control *control, struct tbus_filter *filter);

/* Makes the filter current. The caller then resets the gates. */
void admin_store_filter(struct tbus_control *control, const struct tbus_filter *filter);

/* Locks the filter and copies it. Exits with a message if another command is stuck holding it. */
void admin_edit_filter(const struct tbus_bus *bus, int fd, struct tbus_filter *filter);

/* Has the change that is about to be committed marked on the timeline. */
void admin_note_change(const struct tbus_bus *bus, const char *action, const char *globs);

/* Makes the edited filter the bus's, in every process, and unlocks it. */
void admin_commit_filter(const struct tbus_bus *bus, int fd, const struct tbus_filter *filter);

/* Takes back `collect --enable`, unless a collector holds its lock through another descriptor. */
void admin_end_dead_overlay(const struct tbus_bus *bus, int fd);

#endif
