#include "libsymbols/modules.h"

#include <xxhash.h>

#include "common/escape.h"
#include "libsegment/intern.h"

enum {
    MAX_TEXT = 4096 /* of a function's or a file's name */
};

struct module {
    struct build build;
    struct binary binary;
    bool opened, warned_of_offsets, warned_of_dwarf;
};

/* Equal texts are one string, so that their addresses can stand for them. */
static const char *intern(struct modules *modules, const char *text)
{
    if (!text || !*text)
        return NULL;
    size_t size = strnlen(text, MAX_TEXT);
    return intern_copy(&modules->texts, text, text[size] ? whole_characters(text, size) : size);
}

static const char *intern_and_free(struct modules *modules, char *text)
{
    const char *known = intern(modules, text);
    free(text);
    return known;
}

struct module *modules_add(struct modules *modules, const struct build *build)
{
    uint64_t id = XXH3_64bits(build->id, build->id_size);
    uint64_t path = XXH3_64bits(build->path, strlen(build->path));
    struct module *module = map_get(&modules->builds, id, path);
    if (!module) {
        module = xmemdup(&(struct module){*build}, sizeof *module);
        map_put(&modules->builds, id, path, module);
    }
    return module;
}

bool modules_are_alike(const struct module *a, const struct module *b)
{
    size_t size = a->build.id_size;
    return a == b ||
           (size > 0 && size == b->build.id_size && memcmp(a->build.id, b->build.id, size) == 0);
}

static const struct place *add_place(struct modules *modules, const void *owner, uint32_t offset,
                                     const struct code_frame *frames, size_t count)
{
    struct place *place = xcalloc(1, sizeof *place + count * sizeof *frames);
    place->count = count;
    memcpy(place->frames, frames, count * sizeof *frames);
    map_put(&modules->places, (uintptr_t)owner, offset, place);
    return place;
}

static void warn_and_free(const struct modules *modules, char *message)
{
    if (modules->warn)
        modules->warn(modules->context, message);
    free(message);
}

static char *why_offsets(const struct module *module)
{
    const char *path = module->build.path;
    const struct build_files *files = &module->binary.files;
    if (module->build.id_size == 0)
        return xasprintf("%s had no build id to know it by, so its functions are shown as offsets; "
                         "link it with -Wl,--build-id",
                         path);
    if (files->symbols)
        return xasprintf("%s is stripped, so some of its functions are shown as offsets; name a "
                         "folder that has its debug file with --symbols",
                         path);
    return xasprintf("%s %s, so its functions are shown as offsets; name a folder that has that "
                     "build with --symbols",
                     path, files->rebuilt ? "is no longer the build that ran" : "is not there");
}

static void warn_of_offsets(const struct modules *modules, struct module *module)
{
    /* The vDSO is no file, and a full symbol table may still leave out a stub. */
    if (module->warned_of_offsets || !strchr(module->build.path, '/') ||
        find_section(module->binary.files.symbols, SHT_SYMTAB))
        return;
    module->warned_of_offsets = true;
    warn_and_free(modules, why_offsets(module));
}

static void warn_of_dwarf(const struct modules *modules, struct module *module)
{
    const char *problem = module->binary.files.dwarf_problem;
    if (module->warned_of_dwarf || !problem)
        return;
    module->warned_of_dwarf = true;
    warn_and_free(modules, xasprintf("lines or inlined functions of %s are not shown, because its "
                                     "debug information %s",
                                     module->build.path, problem));
}

const struct place *modules_place(struct modules *modules, struct module *module, uint32_t offset,
                                  bool may_be_stripped)
{
    const struct place *place = map_get(&modules->places, (uintptr_t)module, offset);
    if (place)
        return place;
    if (!module->opened && module->build.id_size > 0)
        binary_open(&module->binary, &module->build, &modules->folders);
    module->opened = true;

    const char *path = module->build.path;
    struct source_frame found[MAX_INLINE_DEPTH];
    struct code_frame frames[MAX_INLINE_DEPTH];
    size_t count = binary_look_up(&module->binary, offset, found);
    warn_of_dwarf(modules, module);
    for (size_t i = 0; i < count; i++) {
        const struct source_frame *source = &found[count - 1 - i];
        const char *function = intern_and_free(modules, source->function);
        frames[i] = (struct code_frame){
            .function = function ? function : "?",
            .file = intern_and_free(modules, source->file),
            .module = path,
            .line = source->line,
            .inlined = i + 1 < count,
            .named = true,
        };
    }
    if (count == 0) {
        /* A distribution strips its libraries, and nearly every stack passes through one. */
        if (!module->binary.files.symbols || !(may_be_stripped || is_library_module(path)))
            warn_of_offsets(modules, module);
        char *text = xasprintf("%s+0x%x", basename(path), offset);
        frames[count++] =
            (struct code_frame){.function = intern_and_free(modules, text), .module = path};
    }
    return add_place(modules, module, offset, frames, count);
}

const struct place *modules_place_outside(struct modules *modules, const char *text, bool named)
{
    const struct code_frame frame = {.function = intern(modules, text), .named = named};
    const struct place *place = map_get(&modules->places, (uintptr_t)frame.function, 0);
    return place ? place : add_place(modules, frame.function, 0, &frame, 1);
}

void place_encode(const struct place *place, struct buffer *out)
{
    for (const struct code_frame *frame = place->frames; frame < place->frames + place->count;
         frame++) {
        const char *file = frame->file ? frame->file : "";
        buffer_append(out, &frame->line, sizeof frame->line);
        buffer_append(out, frame->function, strlen(frame->function) + 1);
        buffer_append(out, file, strlen(file) + 1);
    }
}

/* Returns what follows the NUL, or NULL. */
static const uint8_t *skip_text(const uint8_t *at, const uint8_t *end)
{
    at = at ? memchr(at, '\0', (size_t)(end - at)) : NULL;
    return at ? at + 1 : NULL;
}

void modules_decode_place(struct modules *modules, struct module *module, uint32_t offset,
                          const uint8_t *data, size_t size)
{
    struct code_frame frames[MAX_INLINE_DEPTH];
    size_t count = 0;
    const uint8_t *end = data + size;
    if (map_get(&modules->places, (uintptr_t)module, offset))
        return;
    while (data < end) {
        uint32_t line;
        if (count == MAX_INLINE_DEPTH || (size_t)(end - data) <= sizeof line)
            return;
        memcpy(&line, data, sizeof line);
        const uint8_t *function = data + sizeof line, *file = skip_text(function, end);
        if (!(data = skip_text(file, end)) || !*function)
            return;
        frames[count++] = (struct code_frame){
            .function = intern(modules, (const char *)function),
            .file = intern(modules, (const char *)file),
            .module = module->build.path,
            .line = line,
            .inlined = data < end,
            .named = true,
        };
    }
    if (count > 0)
        add_place(modules, module, offset, frames, count);
}

void modules_free(struct modules *modules)
{
    map_for_each (entry, &modules->builds)
        binary_close(&((struct module *)entry->value)->binary);
    struct map *maps[] = {&modules->builds, &modules->places};
    for (size_t i = 0; i < ARRAY_SIZE(maps); i++) {
        map_for_each (entry, maps[i])
            free(entry->value);
        map_free(maps[i]);
    }
    intern_free(&modules->texts);
    symbol_folders_free(&modules->folders);
}
