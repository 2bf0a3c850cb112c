/* This uses libdw and not libdwfl, whose searches would ask a debuginfod server. */
#include "libsymbols/files.h"

#include <elfutils/libdwelf.h>
#include <fcntl.h>
#include <fts.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/alloc.h"
#include "common/code.h"

#define SYSTEM_FOLDER "/usr/lib/debug"

struct indexed_file {
    struct indexed_file *next;
    char *path;
};

struct search {
    const struct build *build;
    struct build_files found;
    char *lines_path; /* of found.lines, with no symbolic link */
};

Elf_Scn *find_section(Elf *elf, uint32_t type)
{
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; elf && (section = elf_nextscn(elf, section));)
        if (gelf_getshdr(section, &header) && header.sh_type == type)
            return section;
    return NULL;
}

/* A trace may name any path, and merely opening a device or a pipe can block or do harm. */
static Elf *open_elf(const char *path, int *fd)
{
    struct stat file;
    bool regular = stat(path, &file) == 0 && S_ISREG(file.st_mode);
    *fd = regular ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    elf_version(EV_CURRENT);
    Elf *elf = *fd < 0 ? NULL : elf_begin(*fd, ELF_C_READ_MMAP, NULL);
    if (!elf && *fd >= 0)
        close(*fd);
    return elf;
}

static bool is_complete(const struct build_files *files)
{
    return files->dwarf && find_section(files->symbols, SHT_SYMTAB);
}

static void keep_what_is_new(struct build_files *found, Elf *elf)
{
    if (!found->dwarf && (found->dwarf = dwarf_begin_elf(elf, DWARF_C_READ, NULL)))
        found->lines = elf;
    if (!find_section(found->symbols, SHT_SYMTAB) &&
        (find_section(elf, SHT_SYMTAB) || !find_section(found->symbols, SHT_DYNSYM))) {
        if (found->symbols != found->lines)
            elf_end(found->symbols);
        found->symbols = elf;
    }
}

/* Returns whether there is a file, but of another build. */
static bool try_file(struct search *search, const char *path)
{
    int fd;
    Elf *elf = is_complete(&search->found) ? NULL : open_elf(path, &fd);
    if (!elf)
        return false;
    const void *id;
    bool matches = dwelf_elf_gnu_build_id(elf, &id) == (ssize_t)search->build->id_size &&
                   memcmp(id, search->build->id, search->build->id_size) == 0;
    if (matches)
        keep_what_is_new(&search->found, elf);
    if (elf == search->found.lines)
        search->lines_path = realpath(path, NULL);
    if (elf == search->found.symbols || elf == search->found.lines)
        elf_cntl(elf, ELF_C_FDREAD); /* so that the descriptor can go */
    else
        elf_end(elf);
    close(fd);
    return !matches;
}

static void try_and_free(struct search *search, char *path)
{
    try_file(search, path);
    free(path);
}

static void try_by_build_id(struct search *search, const char *folder)
{
    char hex[2 * TBUS_MAX_BUILD_ID + 1] = "";
    for (size_t i = 0; i < search->build->id_size; i++)
        sprintf(hex + 2 * i, "%02x", search->build->id[i]);
    try_and_free(search, xasprintf("%s/.build-id/%.2s/%s.debug", folder, hex, hex + 2));
}

static void try_debug_link(struct search *search)
{
    GElf_Word checksum;
    const char *path = search->build->path, *slash = strrchr(path, '/');
    Elf *binary = search->found.symbols;
    const char *link = binary && slash ? dwelf_elf_gnu_debuglink(binary, &checksum) : NULL;
    if (!link)
        return;
    int length = (int)(slash - path);
    char *places[] = {xasprintf("%.*s/%s", length, path, link),
                      xasprintf("%.*s/.debug/%s", length, path, link),
                      xasprintf(SYSTEM_FOLDER "%.*s/%s", length, path, link)};
    for (size_t i = 0; i < ARRAY_SIZE(places); i++)
        try_and_free(search, places[i]);
}

static void index_file(struct symbol_folders *folders, const char *path)
{
    int fd;
    Elf *elf = open_elf(path, &fd);
    if (!elf)
        return;
    const void *id;
    ssize_t size = dwelf_elf_gnu_build_id(elf, &id);
    if (size > 0) {
        uint64_t hash = XXH3_64bits(id, (size_t)size);
        struct indexed_file file = {map_get(&folders->index, hash, 0), xstrdup(path)};
        map_put(&folders->index, hash, 0, xmemdup(&file, sizeof file));
    }
    elf_end(elf);
    close(fd);
}

static void index_folders(struct symbol_folders *folders)
{
    folders->indexed = true;
    for (size_t i = 0; i < folders->count; i++) {
        char *roots[] = {(char *)folders->paths[i], NULL};
        FTS *tree = fts_open(roots, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
        for (const FTSENT *entry; tree && (entry = fts_read(tree));)
            index_file(folders, entry->fts_path);
        if (tree)
            fts_close(tree);
    }
}

static struct search find_files(const struct build *build, struct symbol_folders *folders)
{
    struct search search = {build};
    search.found.rebuilt = try_file(&search, build->path);
    try_debug_link(&search);
    for (size_t i = 0; i < folders->count; i++)
        try_by_build_id(&search, folders->paths[i]);
    try_by_build_id(&search, SYSTEM_FOLDER);
    if (!is_complete(&search.found) && !folders->indexed)
        index_folders(folders);
    const struct indexed_file *file =
        map_get(&folders->index, XXH3_64bits(build->id, build->id_size), 0);
    for (; file; file = file->next)
        try_file(&search, file->path);
    return search;
}

/* dwz moves what binaries share to another file, which libdw would open without checking its id. */
static void attach_shared(struct build_files *files, const char *lines_path,
                          struct symbol_folders *folders)
{
    const char *link = "a file";
    const void *id;
    ssize_t size = dwelf_dwarf_gnu_debugaltlink(files->dwarf, &link, &id);
    if (size == 0)
        return;
    if (size > 0 && size <= TBUS_MAX_BUILD_ID) {
        int folder = *link != '/' && lines_path ? (int)(basename(lines_path) - lines_path) : 0;
        char *path = xasprintf("%.*s%s", folder, folder ? lines_path : "", link);
        struct search search = find_files(&(struct build){path, id, (size_t)size}, folders);
        files->shared = xmemdup(&search.found, sizeof search.found);
        free(search.lines_path);
        free(path);
    }
    if (files->shared && files->shared->dwarf) {
        dwarf_setalt(files->dwarf, files->shared->dwarf);
        return;
    }
    dwarf_end(files->dwarf);
    files->dwarf = NULL;
    files->missing_shared = link;
}

struct build_files build_files_open(const struct build *build, struct symbol_folders *folders)
{
    struct search search = find_files(build, folders);
    if (search.found.dwarf)
        attach_shared(&search.found, search.lines_path, folders);
    free(search.lines_path);
    return search.found;
}

void build_files_close(struct build_files *files)
{
    dwarf_end(files->dwarf);
    if (files->shared)
        build_files_close(files->shared);
    free(files->shared);
    if (files->lines != files->symbols)
        elf_end(files->lines);
    elf_end(files->symbols);
}

void symbol_folders_free(struct symbol_folders *folders)
{
    map_for_each (entry, &folders->index) {
        for (struct indexed_file *file = entry->value, *next; file; file = next) {
            next = file->next;
            free(file->path);
            free(file);
        }
    }
    map_free(&folders->index);
}
