#include "common/message.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/escape.h"
#include "common/ticks.h"

static bool progress_shown;

void say_progress(const char *text)
{
    if (text || progress_shown)
        fprintf(stderr, "\r%s\033[K", text ? text : "");
    progress_shown = text != NULL;
}

__attribute__((format(printf, 1, 0))) static void say_list(const char *format, va_list arguments)
{
    char text[2048], line[6 * sizeof text];
    vsnprintf(text, sizeof text, format, arguments);
    /* Messages quote paths and names that others chose. */
    *put_visible(line, text, strlen(text)) = '\0';
    say_progress(NULL);
    fprintf(stderr, "%s: %s\n", program_invocation_short_name, line);
}

void say(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say_list(format, arguments);
    va_end(arguments);
}

void die(enum exit_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say_list(format, arguments);
    va_end(arguments);
    exit((int)status);
}

void say_rarely(int64_t *last_said, const char *format, ...)
{
    int64_t now = tbus_monotonic_ns();
    if (*last_said && now - *last_said < 10 * SECOND)
        return;
    *last_said = now;
    va_list arguments;
    va_start(arguments, format);
    say_list(format, arguments);
    va_end(arguments);
}
