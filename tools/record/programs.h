/* The programs that a command line may start, so that --span can probe them before they run. */
#ifndef TOOLS_RECORD_PROGRAMS_H
#define TOOLS_RECORD_PROGRAMS_H

#include "tools/record/child.h"

/* Returns the file that a shell would run, or else that of this name here; or NULL. Free it. */
char *find_program(const char *word);

/*
 * Adds --span-in for each ELF file that the command names: itself, and any in its arguments or in
 * its script, as with `taskset 1 ./server` or `sh -c './server &'`.
 */
void add_named_programs(struct command_line *writerd, char *const *argv);

#endif
