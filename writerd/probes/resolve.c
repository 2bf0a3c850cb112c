#include "writerd/probes/resolve.h"

#include <string.h>

#include "libsymbols/probes/lookup.h"

static const char *resolve_copy(struct probe_points *points, const struct span_spec *spec,
                                const struct elf_program *program, struct found_function function)
{
    const char *name = function.symbol->name;
    if (spec->has_fields &&
        (strstr(name, ".isra.") || strstr(name, ".constprop.") || strstr(name, ".part.")))
        return "the compiler made a copy of it with other arguments; leave the fields out";
    return exits_find(points, spec, program, function.file, function.symbol);
}

static char *resolve_function(struct probe_points *points, const struct span_spec *spec,
                              const struct elf_program *program)
{
    struct found_functions found;
    char *choice = lookup_function(program, spec->function, &found);
    char *fault =
        choice ? xasprintf("'%s' may mean %s; give the full name", spec->function, choice) : NULL;
    for (size_t i = 0; i < found.list.count && !fault; i++) {
        const char *refusal = resolve_copy(points, spec, program, found.list.items[i]);
        if (refusal)
            fault = xasprintf("cannot probe %s in %s: %s", spec->function,
                              found.list.items[i].file->path, refusal);
    }
    free(choice);
    free(found.list.items);
    return fault;
}

/* Returns whether it found any. `points` may be NULL. */
static bool add_usdt(struct probe_points *points, const struct elf_program *program,
                     const char *name, enum probe_role role)
{
    bool found = false;
    for (size_t i = 0; i < program->files.count; i++) {
        const struct elf_file *file = program->files.items[i];
        for (size_t j = 0; j < file->usdt.count; j++) {
            const struct usdt_site *site = &file->usdt.items[j];
            /*
             * A linker leaves the note of code that it dropped, with an address outside the code.
             */
            uint8_t instruction;
            if (strcmp(site->name, name) != 0 ||
                !elf_file_read(file, site->address, &instruction, 1) || instruction != 0x90)
                continue;
            found = true;
            if (points)
                *array_push(&points->list) = (struct probe_point){
                    .role = role, .file = file, .address = site->address, .usdt = site};
        }
    }
    return found;
}

char *resolve_span(struct probe_points *points, const struct span_spec *spec,
                   const struct elf_program *program)
{
    if (spec->function)
        return resolve_function(points, spec, program);
    if (!add_usdt(points, program, spec->probes[SIDE_BEGIN], PROBE_BEGIN) ||
        !add_usdt(points, program, spec->probes[SIDE_END], PROBE_END))
        points->list.count = 0;
    return NULL;
}

char *resolve_describe_absence(const struct span_spec *spec, const struct elf_program *program,
                               bool *may_come)
{
    static const char *const loading[] = {
        "dlopen", "dlmopen", "execve", "execv", "execvp",      "execvpe",      "execl", "execlp",
        "execle", "fexecve", "system", "popen", "posix_spawn", "posix_spawnp", NULL};
    const char *name = spec->function;
    if (!name)
        name = spec->probes[add_usdt(NULL, program, spec->probes[SIDE_BEGIN], PROBE_BEGIN)
                                ? SIDE_END
                                : SIDE_BEGIN];
    bool is_typo;
    char *nearest = lookup_nearest(program, name, !spec->function, &is_typo);
    *may_come = !is_typo && program_uses(program, loading);
    char *text = xasprintf(
        "there is no %s '%s' in %s or its libraries%s%s%s; 'tracebus probes' lists what there is, "
        "and --span-in adds a file",
        spec->function ? "function" : "USDT probe", name, program->files.items[0]->path,
        spec->function && !is_typo ? " (it may be inlined or stripped)" : "",
        nearest ? "; the nearest: " : "", nearest ? nearest : "");
    free(nearest);
    return text;
}
