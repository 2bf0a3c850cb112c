/* Starting and stopping other programs: a user's command, and a writerd of our own. */
#ifndef TOOLS_RECORD_CHILD_H
#define TOOLS_RECORD_CHILD_H

#include <signal.h>
#include <stdbool.h>

#include "common/alloc.h"

/* Arguments, without the program's name. Empty when zeroed. */
struct command_line {
    ARRAY(char *) words;
};

void command_line_add(struct command_line *line, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void command_line_free(struct command_line *line);

/* Runs argv as a shell would, with that signal mask. Returns its pid or -errno. */
pid_t start_command(char *const *argv, const sigset_t *mask, pid_t writerd);

/* A status from waitpid() as a shell reports it. */
int shell_status(int status);

/*
 * Returns the pid of a writerd that is ready, in a process group of its own, out of reach of the
 * terminal's signals. On failure the cause has been said, and it returns minus an exit status.
 */
pid_t start_writerd(const struct command_line *options);

/* Waits until it has stored everything. False, with a message, if it failed. */
bool stop_writerd(pid_t writerd);

#endif
