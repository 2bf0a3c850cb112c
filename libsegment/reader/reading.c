#include "libsegment/reader/reading.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

void reading_say(struct reading *reading, const char *format, ...)
{
    char message[PATH_MAX + 256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (reading->report)
        reading->report(reading->context, message);
}
