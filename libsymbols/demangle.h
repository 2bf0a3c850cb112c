/* Turns the symbols of C, C++ and Rust into the names that their authors wrote. */
#ifndef LIBSYMBOLS_DEMANGLE_H
#define LIBSYMBOLS_DEMANGLE_H

#include <stdbool.h>

/* Whether the symbol has the prefix of C++ or of one of Rust's two schemes. */
bool is_mangled(const char *symbol);

/* "shop::Till<int>::ring(int)", newly allocated. It has no version and no suffix of a clone. */
char *demangle(const char *symbol);

/* The same without parameters and return type: "shop::Till<int>::ring". */
char *demangle_without_parameters(const char *symbol);

#endif
