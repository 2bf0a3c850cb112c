/* What a static library needs to know of the module that it is linked into. */
#ifndef LIBBUS_UNLOAD_H
#define LIBBUS_UNLOAD_H

#include <link.h>
#include <stdbool.h>
#include <sys/auxv.h>

extern const ElfW(Ehdr) __ehdr_start __attribute__((visibility("hidden")));

static inline bool tbus_is_in_executable(void)
{
    return (uintptr_t)&__ehdr_start + __ehdr_start.e_phoff == getauxval(AT_PHDR);
}

/*
 * For a destructor with a priority: whether the library that this copy is linked into is being
 * unloaded. If not, the process is exiting, and other threads may still run its code.
 */
__attribute__((visibility("hidden"))) bool tbus_is_unloading(void);

#endif
