/* One-line messages on stderr, after the program's name. Control characters are escaped. */
#ifndef COMMON_MESSAGE_H
#define COMMON_MESSAGE_H

#include <stdint.h>

enum exit_status {
    STATUS_OK = 0,
    STATUS_FAILURE = 1,
    STATUS_USAGE = 2,
    STATUS_DAMAGED = 3, /* some input was damaged, and the rest was read */
    STATUS_RULE_FAILED = 4,
};

void say(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Says it and exits. A message names the cause and the remedy. */
_Noreturn void die(enum exit_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Says it unless this place, which owns the zeroed `*last_said`, has spoken in the last ten
 * seconds. */
void say_rarely(int64_t *last_said, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Shows a line on a terminal until the next message replaces it, or NULL erases it. */
void say_progress(const char *text);

#endif
