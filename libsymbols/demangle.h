#ifndef LIBSYMBOLS_DEMANGLE_H
#define LIBSYMBOLS_DEMANGLE_H

/* A function's name as its author would write it, newly allocated. */
char *demangle(const char *symbol);

#endif
