/*
 * Turns addresses into code ids, and describes each module in the table at its first use. Modules
 * that came with the program are remembered by their address ranges. A plugin is looked up every
 * time, because another may have taken its place. All of this runs on the event path, and so calls
 * none of the functions of libc that a program may replace with traced ones.
 */
#include "libbus/modules.h"

#include <limits.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "libbus/state.h"
#include "libbus/text.h"

#define GNU_NOTE_NAME "GNU"

enum {
    SMALLEST_PAGE = 4096,
    PLUGIN_HINTS = 64,
};

/* Where a plugin that starts at some address last had its build id, within its first page. */
static _Atomic struct hint {
    uint16_t offset, size;
} hints[PLUGIN_HINTS];

/* The loader knows neither: the program has no name there, and a plugin's may be relative. */
static char program_path[PATH_MAX], start_folder[PATH_MAX];
static uintptr_t loader_base, program_segments, program_segment_count;

static struct tbus_code_name *_Atomic code_names;
static _Atomic bool program_described;

void tbus_note_paths(void)
{
    loader_base = getauxval(AT_BASE);
    program_segments = getauxval(AT_PHDR);
    program_segment_count = getauxval(AT_PHNUM);
    /* With no base, the file that the kernel ran may be the loader, given the program's name. */
    if (!loader_base || readlink("/proc/self/exe", program_path, sizeof program_path - 1) < 0)
        strncpy(program_path, (const char *)getauxval(AT_EXECFN), sizeof program_path - 1);
    if (getcwd(start_folder, sizeof start_folder - 1))
        start_folder[strlen(start_folder)] = '/';
}

/* Returns the build id's size, or 0. */
static uint32_t find_build_id(const struct dl_find_object *module, const void **id)
{
    const struct link_map *map = module->dlfo_link_map;
    const ElfW(Ehdr) *header = module->dlfo_map_start;
    const ElfW(Phdr) * segments;
    size_t count;
    if (!*map->l_name) {
        segments = (const void *)program_segments;
        count = program_segment_count;
    } else if (header->e_ident[EI_MAG0] == ELFMAG0 && header->e_ident[EI_MAG1] == ELFMAG1) {
        segments = (const void *)((const char *)header + header->e_phoff);
        count = header->e_phnum;
    } else {
        return 0;
    }
    for (size_t i = 0; i < count; i++) {
        const ElfW(Nhdr) *note = tbus_find_note(map->l_addr, &segments[i], GNU_NOTE_NAME,
                                                sizeof GNU_NOTE_NAME, NT_GNU_BUILD_ID, id);
        if (note && note->n_descsz <= TBUS_MAX_BUILD_ID)
            return note->n_descsz;
    }
    return 0;
}

/* A build id is a hash already, so its two ends tell it from any other. */
static uint64_t hash_build_id(const char *id, uint32_t size)
{
    uint64_t first, last;
    if (size < sizeof first)
        return tbus_hash(0, id, size);
    __builtin_memcpy(&first, id, sizeof first);
    __builtin_memcpy(&last, id + size - sizeof last, sizeof last);
    return tbus_mix(tbus_mix(first) + last);
}

/* A name with no folder, as the vDSO has, is no path. */
static bool is_relative_path(const char *path)
{
    const char *slash = path;
    while (*slash && *slash != '/')
        slash++;
    return *slash && slash != path;
}

/* Returns the module's number, or 0 if the table is full. */
static uint32_t describe_module(const char *name, const void *id, uint32_t id_size)
{
    const char *path = *name ? name : program_path;
    size_t path_size = tbus_text_size(path, SIZE_MAX);
    uint64_t hash = id_size ? hash_build_id(id, id_size) : tbus_hash(0, path, path_size);
    struct tbus_module_annotation fixed = {(uint32_t)hash | TBUS_MODULE_BIT, id_size};
    if (tbus_table_find(hash))
        return fixed.number;

    size_t folder_size = is_relative_path(path) ? tbus_text_size(start_folder, SIZE_MAX) : 0;
    struct tbus_entry *entry =
        tbus_table_claim(hash, sizeof fixed + id_size + folder_size + path_size + 1);
    if (!entry)
        return 0;
    char *out = tbus_copy(entry->payload, &fixed, sizeof fixed);
    out = tbus_copy(out, id, id_size);
    out = tbus_copy(out, start_folder, folder_size);
    tbus_copy(out, path, path_size + 1);
    tbus_table_publish(entry, TBUS_ANNOTATION_MODULE);
    return fixed.number;
}

/* Plugins join the end of the loader's list, so whatever precedes the loader came at the start. */
static bool is_permanent(const struct link_map *map)
{
    struct dl_find_object loader;
    const struct link_map *early =
        tbus_find_module(loader_base, &loader) ? loader.dlfo_link_map : NULL;
    while (early && early != map)
        early = early->l_prev;
    return early || !*map->l_name;
}

static void cache_range(struct tbus_presence *process, const struct dl_find_object *module,
                        uint64_t shift)
{
    if (atomic_load(&process->module_count) >= TBUS_KNOWN_MODULES)
        return;
    uint32_t index = atomic_fetch_add(&process->module_count, 1);
    if (index >= TBUS_KNOWN_MODULES)
        return;
    struct tbus_known_module *known = &process->modules[index];
    known->start = (uintptr_t)module->dlfo_map_start;
    known->shift = shift;
    /* Release: the partner is the acquire in tbus_code_id(). */
    atomic_store_explicit(&known->size, (uintptr_t)module->dlfo_map_end - known->start,
                          memory_order_release);
}

static uint64_t shift_of(uint32_t number, const struct link_map *map)
{
    return ((uint64_t)number << 32) - map->l_addr;
}

/* Returns what turns the module's addresses into code ids; 0 if they have to stay bare. */
static uint64_t find_or_describe(struct tbus_presence *process, const struct dl_find_object *module)
{
    const struct link_map *map = module->dlfo_link_map;
    const char *start = module->dlfo_map_start;
    _Atomic struct hint *slot = &hints[(uintptr_t)start / SMALLEST_PAGE % PLUGIN_HINTS];
    struct hint hint = atomic_load_explicit(slot, memory_order_relaxed);
    /* A stale hint leads to bytes that are no build id in the table. */
    uint64_t hash = hint.size && *map->l_name ? hash_build_id(start + hint.offset, hint.size) : 0;
    if (hash && tbus_table_find(hash))
        return shift_of((uint32_t)hash | TBUS_MODULE_BIT, map);

    const void *id = start;
    uint32_t id_size = find_build_id(module, &id);
    bool fits = (uintptr_t)module->dlfo_map_end - map->l_addr <= UINT32_MAX;
    uint32_t number = fits ? describe_module(map->l_name, id, id_size) : 0;
    if (!number)
        return 0;
    if (!*map->l_name)
        atomic_store(&program_described, true);
    size_t offset = (size_t)((const char *)id - start);
    if (is_permanent(map))
        cache_range(process, module, shift_of(number, map));
    else if (offset <= SMALLEST_PAGE - TBUS_MAX_BUILD_ID)
        atomic_store(slot, ((struct hint){(uint16_t)offset, (uint16_t)id_size}));
    return shift_of(number, map);
}

__attribute__((noinline)) static uint64_t look_up(uintptr_t address)
{
    struct dl_find_object module;
    struct tbus_presence *process = tbus_ready_process();
    bool found = process && tbus_find_module(address, &module);
    return found ? address + find_or_describe(process, &module) : address;
}

uint64_t tbus_code_id(uintptr_t address)
{
    struct tbus_presence *process = tbus_process();
    if (!process)
        return address;
    uintptr_t size;
    /* Acquire: the partner is the release in cache_range(). */
    for (struct tbus_known_module *known = process->modules;
         (size = atomic_load_explicit(&known->size, memory_order_acquire)); known++)
        if (__builtin_expect(address - known->start < size, 1))
            return address + known->shift;
    return look_up(address);
}

bool tbus_module_is_one_build(uintptr_t address)
{
    struct dl_find_object module;
    const void *id;
    return tbus_find_module(address, &module) &&
           (find_build_id(&module, &id) || is_permanent(module.dlfo_link_map));
}

static bool describe_code_name(const struct tbus_code_name *named)
{
    struct tbus_code_name_annotation range = named->range;
    range.start = tbus_code_id((uintptr_t)range.start);
    struct tbus_entry *entry =
        tbus_table_claim(tbus_mix((uintptr_t)named), sizeof range + strlen(named->name) + 1);
    if (entry) {
        stpcpy(mempcpy(entry->payload, &range, sizeof range), named->name);
        tbus_table_publish(entry, TBUS_ANNOTATION_CODE_NAME);
    }
    return entry;
}

bool tbus_add_code_name(struct tbus_code_name *named)
{
    if (!describe_code_name(named))
        return false;
    named->next = atomic_load(&code_names);
    while (!atomic_compare_exchange_weak(&code_names, &named->next, named))
        continue;
    return true;
}

void tbus_repeat_code_names(void)
{
    /* The function adapters work out the ids of the program's own code, and do not ask again. */
    if (atomic_load(&program_described))
        tbus_code_id(program_segments);
    for (const struct tbus_code_name *named = atomic_load(&code_names); named; named = named->next)
        describe_code_name(named);
}
