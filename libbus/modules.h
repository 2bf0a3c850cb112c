/* The process's code: its loaded modules, and the names that it gave to generated code. */
#ifndef LIBBUS_MODULES_H
#define LIBBUS_MODULES_H

#include <dlfcn.h>
#include <link.h>
#include <stdbool.h>

#include "common/code.h"

/* A forked child inherits the code but not the table, so the program keeps every name. */
struct tbus_code_name {
    struct tbus_code_name *next;
    struct tbus_code_name_annotation range; /* with a bare address */
    char name[];
};

#pragma GCC visibility push(hidden)

/* Like tbus_function_id(), but a process that has no region yet gets the bare address. */
uint64_t tbus_code_id(uintptr_t address);

/* False if the same code ids may later stand for other code: in a plugin with no build id. */
bool tbus_module_is_one_build(uintptr_t address);

/* Enters the name in the table, and keeps it. Returns false, and does neither, if it is full. */
bool tbus_add_code_name(struct tbus_code_name *named);

#pragma GCC visibility pop

#ifdef DLFO_EH_SEGMENT_TYPE

/* Finds the module that holds an address, with no lock and no system call. */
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
