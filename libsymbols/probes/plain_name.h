/* A function's name, typed or demangled, in a form in which two spellings of it compare equal. */
#ifndef LIBSYMBOLS_PROBES_PLAIN_NAME_H
#define LIBSYMBOLS_PROBES_PLAIN_NAME_H

#include <ctype.h>
#include <stdbool.h>

struct plain_name {
    char *qualified;
    char *parameters; /* with their parentheses; NULL if none were given */
    /* The same with no parameter's name, scope, common typedef or default template argument. */
    char *bare_parameters;
};

struct plain_name plain_name_of(const char *text);
void plain_name_free(struct plain_name *name);

/* The text with no spaces, no `const` and no ABI tags. The caller frees it. */
char *plain_text(const char *text);

static inline bool is_word_character(char c)
{
    return isalnum((unsigned char)c) || c == '_';
}

#endif
