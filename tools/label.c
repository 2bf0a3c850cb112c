#include "tools/label.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/alloc.h"
#include "common/escape.h"

static char *label_room(struct label *label, size_t size)
{
    label->text = xrealloc(label->text, label->size + size + LABEL_STRIDE, 1);
    return memset(label->text + label->size, 0, size + LABEL_STRIDE);
}

static void label_commit(struct label *label, const char *end)
{
    const char *start = label->text + label->size;
    label->columns += text_columns(start, (size_t)(end - start));
    label->size += (size_t)(end - start);
}

void label_printf(struct label *label, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *at = label_room(label, size);
    va_start(arguments, format);
    label_commit(label, at + vsnprintf(at, size + 1, format, arguments));
    va_end(arguments);
}

void label_escape(struct label *label, char *(*put)(char *at, const char *text, size_t size),
                  const char *text)
{
    size_t size = strlen(text);
    label_commit(label, put(label_room(label, escape_room(size)), text, size));
}

void label_style(struct label *label, const char *style)
{
    size_t size = strlen(style);
    memcpy(label_room(label, size), style, size + 1);
    label->size += size;
}

void label_free(struct label *label)
{
    free(label->text);
    *label = (struct label){0};
}
