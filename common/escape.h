/*
 * Keeps other people's text harmless. Each put_*() takes any bytes, writes valid UTF-8 with no
 * control or bidirectional character at `at`, which has escape_room(size), and returns the end.
 */
#ifndef COMMON_ESCAPE_H
#define COMMON_ESCAPE_H

#include <stddef.h>

static inline size_t escape_room(size_t size)
{
    return 6 * size + 8;
}

/* For a terminal: \n, \x1b, \u202e. */
char *put_visible(char *at, const char *text, size_t size);

/* The same between double quotes, with \" and \\ as well, so that nothing is ambiguous. */
char *put_quoted(char *at, const char *text, size_t size);

/* A JSON string with its quotes. A byte that is not UTF-8 becomes U+FFFD. */
char *put_json(char *at, const char *text, size_t size);

/* A CSV cell, quoted if need be. It keeps newlines and tabs; a formula gets a leading '. */
char *put_csv(char *at, const char *text, size_t size);

/* For a binary format, and so with its controls: only NUL and what is not UTF-8 are escaped. */
char *put_utf8(char *at, const char *text, size_t size);

/*
 * One word for a shell, quoted if need be. Only control characters need $'...', which dash lacks.
 */
char *put_shell_word(char *at, const char *text, size_t size);

/* The size of `text` without a last character that is incomplete. */
size_t whole_characters(const char *text, size_t size);

/* How many terminal columns valid UTF-8 takes. */
size_t text_columns(const char *text, size_t size);

#endif
