#include "common/message.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/ticks.h"

__attribute__((format(printf, 1, 0))) static void say_list(const char *format, va_list arguments)
{
    char text[2048], line[4 * sizeof text];
    vsnprintf(text, sizeof text, format, arguments);

    /* Messages quote paths and names that others chose: keep C0 and C1 controls off the terminal.
     */
    size_t size = 0;
    for (const unsigned char *at = (unsigned char *)text; *at; at++) {
        bool c1 = at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0;
        at += c1;
        if (c1 || *at < 0x20 || *at == 0x7f)
            size += (size_t)snprintf(line + size, sizeof line - size, "\\x%02x", *at);
        else
            line[size++] = (char)*at;
    }
    fprintf(stderr, "%s: %.*s\n", program_invocation_short_name, (int)size, line);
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
