/*
 * exit() runs the atexit() handlers of a loaded plugin before its destructors. dlclose() runs them
 * after the destructors that have no priority, and before those that have one.
 */
#include "libbus/unload.h"

#include <link.h>
#include <stdint.h>
#include <stdlib.h>

#include "libbus/unwind/walk.h"

enum {
    EXIT_CODE_SIZE = 32 /* exit() is only a call of the function that does the work */
};

static bool may_unload, unloading;

static void note_handlers(void)
{
    may_unload = false;
}

/* Only a module that came with the program has its thread-local block before the first touch. */
static int visit_module(struct dl_phdr_info *module, size_t size, void *context)
{
    for (int i = 0; i < module->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &module->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD &&
            (uintptr_t)&may_unload - module->dlpi_addr - segment->p_vaddr < segment->p_memsz) {
            may_unload = *module->dlpi_name && !module->dlpi_tls_data;
            return 1;
        }
    }
    return 0;
}

__attribute__((constructor(101))) static void watch_exit(void)
{
    dl_iterate_phdr(visit_module, NULL);
    may_unload = may_unload && atexit(note_handlers) == 0;
}

/* If another library's constructor loaded the plugin, even exit() runs its handlers late. */
static bool is_inside_exit(void)
{
    struct tbus_walk walk = {0};
    struct tbus_frame_rule rule;
    tbus_read_registers(&walk.at);
    while (tbus_walk_step(&walk, &rule) == TBUS_STEP_TAKEN)
        if (walk.at.pc - 1 - (uintptr_t)exit < EXIT_CODE_SIZE)
            return true;
    return false;
}

__attribute__((destructor)) static void note_destructors(void)
{
    unloading = may_unload && !is_inside_exit();
}

bool tbus_is_unloading(void)
{
    return unloading;
}
