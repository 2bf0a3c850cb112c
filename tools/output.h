/*
 * Buffered output, several times faster than stdio. A failed write ends the program with a message,
 * and a closed pipe ends it quietly. Do not mix it with stdio on one descriptor.
 *
 * A hot loop takes room once, chains put_*() calls from common/number.h, common/escape.h and
 * tools/values.h, and commits the end. Elsewhere the output_*() shorthands read better.
 */
#ifndef TOOLS_OUTPUT_H
#define TOOLS_OUTPUT_H

#include <stdbool.h>
#include <string.h>

#include "common/escape.h"
#include "common/number.h"

struct output {
    char *start, *at, *end;
    const char *name;
    uint64_t written; /* bytes that have left the buffer */
    int fd;
    bool colour; /* it is a terminal, and NO_COLOR is not set */
};

#define STYLE_RESET "\033[m"
#define STYLE_BOLD "\033[1m"
#define STYLE_DIM "\033[2m"
#define STYLE_RED "\033[31m"
#define STYLE_GREEN "\033[32m"
#define STYLE_YELLOW "\033[33m"
#define STYLE_BLUE "\033[34m"
#define STYLE_MAGENTA "\033[35m"
#define STYLE_CYAN "\033[36m"

/* Creates or replaces a file. "-" is stdout. `path` must outlive the output. */
void output_open(struct output *out, const char *path);
void output_flush(struct output *out);
void output_close(struct output *out);

/* Flushes, and then writes a large block without copying it. */
void output_unbuffered(struct output *out, const void *data, size_t size);

/* Exits if writing to `path` would replace a segment or one of `inputs`, which end with NULL. */
void output_protect_inputs(const char *path, char *const *inputs);

/* Ends the program because a write to `name` failed with errno. */
_Noreturn void output_fail(const char *name);

void output_make_room(struct output *out, size_t size);

/* Returns room for `size` bytes. Pass the end of what was written there to output_commit(). */
static inline char *output_room(struct output *out, size_t size)
{
    if (__builtin_expect((size_t)(out->end - out->at) < size, 0))
        output_make_room(out, size);
    return out->at;
}

static inline void output_commit(struct output *out, char *end)
{
    out->at = end;
}

/* Copies the program's own text, unescaped. For a literal this is a store or two. */
static inline char *put_text(char *at, const char *text)
{
    return mempcpy(at, text, strlen(text));
}

static inline void output_bytes(struct output *out, const void *data, size_t size)
{
    output_commit(out, mempcpy(output_room(out, size), data, size));
}

static inline void output_text(struct output *out, const char *text)
{
    output_bytes(out, text, strlen(text));
}

static inline void output_char(struct output *out, char c)
{
    output_bytes(out, &c, 1);
}

static inline void output_u64(struct output *out, uint64_t value)
{
    output_commit(out, put_u64(output_room(out, NUMBER_ROOM), value));
}

void output_printf(struct output *out, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* One of the STYLE_* above, if the output is in colour. */
void output_style(struct output *out, const char *style);

/* Other people's text: see common/escape.h. output_visible() returns the columns that it took. */
size_t output_visible(struct output *out, const char *text);
void output_json(struct output *out, const char *text);
void output_csv(struct output *out, const char *text);

/* What output_visible() would return. */
size_t visible_columns(const char *text);

/* Spaces to fill a column of `width`, of which `used` is taken. */
void output_pad(struct output *out, size_t used, size_t width);

#endif
