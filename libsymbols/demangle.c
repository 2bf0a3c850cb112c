#include "libsymbols/demangle.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>

#include "common/alloc.h"
#include "common/message.h"

#define CXX_LIBRARY "libstdc++.so.6"

typedef char *demangler(const char *symbol, char *buffer, size_t *size, int *status);

/* Loaded at first need, as linking it would slow the start of every command. */
static demangler *load_demangler(void)
{
    static demangler *loaded;
    static bool tried;
    if (tried)
        return loaded;
    tried = true;
    void *library = dlopen(CXX_LIBRARY, RTLD_LAZY);
    loaded = library ? (demangler *)dlsym(library, "__cxa_demangle") : NULL;
    if (!loaded)
        say("C++ names stay mangled; install " CXX_LIBRARY " to read them");
    return loaded;
}

char *demangle(const char *symbol)
{
    static const char *const suffixes[] = {"@",           ".cold",      ".part.", ".isra.",
                                           ".constprop.", ".lto_priv.", ".llvm.", ".localalias"};
    /* Neither a version nor the mark of a compiler's clone is part of the name. */
    char *plain = xstrdup(symbol);
    for (size_t i = 0; i < ARRAY_SIZE(suffixes) && *plain; i++) {
        char *suffix = strstr(plain + 1, suffixes[i]);
        if (suffix)
            *suffix = '\0';
    }
    demangler *translate = strncmp(plain, "_Z", 2) == 0 ? load_demangler() : NULL;
    char *readable = translate ? translate(plain, NULL, NULL, &(int){0}) : NULL;
    if (!readable)
        return plain;
    free(plain);
    return readable;
}
