/* Waiting for what record records: a command of its own, or a process that was running before. */
#ifndef TOOLS_RECORD_SUPERVISE_H
#define TOOLS_RECORD_SUPERVISE_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/*
 * Both set *writerd to 0 if it ends meanwhile. Both leave all signals blocked, so that a second
 * Ctrl-C cannot end this process before the trace is whole.
 */

/*
 * Runs the command, passing signals on to it. Returns the status that a shell would give, and
 * clears *started if it could not be run.
 */
int supervise_command(char *const *argv, pid_t *writerd, bool *started);

/* Returns when the process or writerd ends, a signal asks for it, or any `duration` has passed. */
void supervise_attached(pid_t pid, int pidfd, int64_t duration, pid_t *writerd);

#endif
