#include "libsymbols/demangle.h"

#include <stdlib.h>
#include <string.h>

/* This header declares xstrdup() and its kin, so common/alloc.h cannot be included beside it. */
#define HAVE_DECL_BASENAME 1
#include <libiberty/demangle.h>

bool is_mangled(const char *symbol)
{
    return strncmp(symbol, "_Z", 2) == 0 || strncmp(symbol, "_R", 2) == 0;
}

static void cut_at(char *name, const char *suffix)
{
    char *found = *name ? strstr(name + 1, suffix) : NULL;
    if (found)
        *found = '\0';
}

static char *demangle_with(const char *symbol, int options)
{
    /* Other dots may belong to the name, as they do in Go. */
    static const char *const clone_suffixes[] = {
        ".cold",  ".part.",      ".isra.",   ".constprop.",   ".lto_priv.",
        ".llvm.", ".localalias", ".__uniq.", ".specialized.",
    };
    char *plain = xstrdup(symbol);
    cut_at(plain, "@");
    /* Rust first, because a name in its older scheme is also one in that of C++. */
    char *readable = rust_demangle(plain, options);
    if (!readable && is_mangled(plain)) {
        cut_at(plain, ".");
        readable = cplus_demangle_v3(plain, options);
    }
    if (readable) {
        free(plain);
        return readable;
    }
    for (size_t i = 0; i < ARRAY_SIZE(clone_suffixes); i++)
        cut_at(plain, clone_suffixes[i]);
    /* clang's LTO numbers static functions of one name, as in flush.3, and gcc its nested ones. */
    char *dot = strchr(plain, '.');
    if (dot && dot > plain && dot[1 + strspn(dot + 1, "0123456789")] == '\0')
        *dot = '\0';
    return plain;
}

char *demangle(const char *symbol)
{
    return demangle_with(symbol, DMGL_PARAMS | DMGL_ANSI);
}

char *demangle_without_parameters(const char *symbol)
{
    return demangle_with(symbol, DMGL_NO_OPTS);
}
