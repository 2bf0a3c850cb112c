/* Finds the loaded module that holds an address, with no lock and no system call. */
#ifndef LIBBUS_MODULES_H
#define LIBBUS_MODULES_H

#include <dlfcn.h>
#include <link.h>
#include <stdbool.h>

#ifdef DLFO_EH_SEGMENT_TYPE

static inline bool tbus_find_module(uintptr_t address, struct dl_find_object *module)
{
    return _dl_find_object((void *)address, module) == 0;
}

#else /* before glibc 2.35 there is no such way, and addresses stay bare */

struct dl_find_object {
    void *dlfo_map_start, *dlfo_map_end, *dlfo_eh_frame;
    struct link_map *dlfo_link_map;
};

static inline bool tbus_find_module(uintptr_t address, struct dl_find_object *module)
{
    return false;
}

#endif
#endif
