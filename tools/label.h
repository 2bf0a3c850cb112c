/* A piece of output that is put together once and then copied for many events. */
#ifndef TOOLS_LABEL_H
#define TOOLS_LABEL_H

#include <stddef.h>
#include <string.h>

enum {
    LABEL_STRIDE = 32 /* put_label() may scribble on this much past the label's end */
};

/* Empty when zeroed. */
struct label {
    char *text;
    size_t size;
    size_t columns; /* on a terminal */
};

void label_printf(struct label *label, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Adds other people's text through a function of common/escape.h. */
void label_escape(struct label *label, char *(*put)(char *at, const char *text, size_t size),
                  const char *text);

/* Adds an escape sequence, which takes no column. */
void label_style(struct label *label, const char *style);

/* Leaves it empty. */
void label_free(struct label *label);

/* Whole strides copy faster than a call of memcpy() with the exact size. */
static inline char *put_label(char *at, const struct label *label)
{
    const char *text = label->text;
    size_t size = label->size;
    for (size_t done = 0; done < size; done += LABEL_STRIDE)
        memcpy(at + done, text + done, LABEL_STRIDE);
    return at + size;
}

#endif
