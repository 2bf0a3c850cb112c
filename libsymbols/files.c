/*
 * A build's code, symbol table and DWARF may each be in another file. Candidates are tried in a
 * fixed order until all three are found, and one counts only if it has the build's id. This uses
 * libdw and not libdwfl, whose searches would ask a debuginfod server.
 */
#include "libsymbols/files.h"

#include <elfutils/libdwelf.h>
#include <fcntl.h>
#include <fts.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/code.h"

#define SYSTEM_FOLDER "/usr/lib/debug"

struct indexed_file {
    struct indexed_file *next;
    char *path;
};

struct search {
    const struct build *build;
    struct build_files found;
    char *dwarf_path; /* of the file that found.dwarf is in, with no symbolic link */
};

Elf_Scn *find_section(Elf *elf, uint32_t type)
{
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; elf && (section = elf_nextscn(elf, section));)
        if (gelf_getshdr(section, &header) && header.sh_type == type)
            return section;
    return NULL;
}

const char *section_name(Elf *elf, const GElf_Shdr *header)
{
    size_t names;
    const char *name =
        elf_getshdrstrndx(elf, &names) == 0 ? elf_strptr(elf, names, header->sh_name) : NULL;
    return name ? name : "";
}

Elf_Scn *find_named_section(Elf *elf, const char *name)
{
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; elf && (section = elf_nextscn(elf, section));)
        if (gelf_getshdr(section, &header) && header.sh_type != SHT_NOBITS &&
            strcmp(section_name(elf, &header), name) == 0)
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
    return files->dwarf && files->code && find_section(files->symbols, SHT_SYMTAB);
}

/* libelf learnt zstd in 0.189, and libdw passes over a section that stays compressed. */
static bool has_unknown_compression(Elf *elf)
{
    GElf_Chdr compression;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
        if (gelf_getchdr(section, &compression) && compression.ch_type != ELFCOMPRESS_ZLIB &&
            elf_compress(section, 0, 0) < 0)
            return true;
    return false;
}

static void set_dwarf_problem(struct build_files *files, char *problem)
{
    free(files->dwarf_problem);
    files->dwarf_problem = problem;
}

static void open_dwarf(struct build_files *found, Elf *elf)
{
    const char *problem = NULL;
    if (has_unknown_compression(elf))
        problem = "is compressed with zstd, which this libdw cannot read; convert it with objcopy "
                  "--compress-debug-sections=zlib";
    else if (find_named_section(elf, ".debug_sup"))
        problem = "refers to another file through .debug_sup, which libdw cannot follow; run dwz "
                  "without -5";
    else if ((found->dwarf = dwarf_begin_elf(elf, DWARF_C_READ, NULL)))
        set_dwarf_problem(found, NULL);
    else if (find_named_section(elf, ".debug_info"))
        problem = DWARF_IS_DAMAGED;
    if (problem)
        set_dwarf_problem(found, xstrdup(problem));
}

/* Takes the file over. Returns false, and has closed it, if it is of another build. */
static bool try_elf(struct search *search, Elf *elf)
{
    struct build_files *found = &search->found;
    const void *id;
    if (dwelf_elf_gnu_build_id(elf, &id) != (ssize_t)search->build->id_size ||
        memcmp(id, search->build->id, search->build->id_size) != 0) {
        elf_end(elf);
        return false;
    }
    *array_push(&found->opened) = elf;
    if (!found->dwarf)
        open_dwarf(found, elf);
    if (!found->code && find_named_section(elf, ".text"))
        found->code = elf;
    if (!find_section(found->symbols, SHT_SYMTAB) &&
        (find_section(elf, SHT_SYMTAB) || !find_section(found->symbols, SHT_DYNSYM)))
        found->symbols = elf;
    return true;
}

/* Returns whether there is a file, but of another build. */
static bool try_file(struct search *search, const char *path)
{
    int fd;
    Elf *elf = is_complete(&search->found) ? NULL : open_elf(path, &fd);
    if (!elf)
        return false;
    bool matches = try_elf(search, elf);
    if (search->found.dwarf && !search->dwarf_path)
        search->dwarf_path = realpath(path, NULL);
    if (matches)
        elf_cntl(elf, ELF_C_FDREAD); /* so that the descriptor can go */
    close(fd);
    return !matches;
}

/* The vDSO is no file, but this process has the same one if it runs on the same kernel. */
static void try_own_vdso(struct search *search)
{
    Elf64_Ehdr *header = (Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR);
    if (!header)
        return;
    size_t size = header->e_shoff + (size_t)header->e_shnum * header->e_shentsize;
    Elf *elf = elf_memory((char *)header, size);
    if (elf)
        try_elf(search, elf);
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
    if (!strchr(build->path, '/'))
        try_own_vdso(&search);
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
static void attach_shared(struct build_files *files, const char *dwarf_path,
                          struct symbol_folders *folders)
{
    const char *link = "a file";
    const void *id;
    ssize_t size = dwelf_dwarf_gnu_debugaltlink(files->dwarf, &link, &id);
    if (size == 0)
        return;
    if (size > 0 && size <= TBUS_MAX_BUILD_ID) {
        int folder = *link != '/' && dwarf_path ? (int)(basename(dwarf_path) - dwarf_path) : 0;
        char *path = xasprintf("%.*s%s", folder, folder ? dwarf_path : "", link);
        struct search search = find_files(&(struct build){path, id, (size_t)size}, folders);
        files->shared = xmemdup(&search.found, sizeof search.found);
        free(search.dwarf_path);
        free(path);
    }
    if (files->shared && files->shared->dwarf) {
        dwarf_setalt(files->dwarf, files->shared->dwarf);
        return;
    }
    set_dwarf_problem(files, xasprintf("needs %s, which is missing or of another build; name a "
                                       "folder that has it with --symbols",
                                       link));
    dwarf_end(files->dwarf);
    files->dwarf = NULL;
}

struct build_files build_files_open(const struct build *build, struct symbol_folders *folders)
{
    struct search search = find_files(build, folders);
    if (search.found.dwarf)
        attach_shared(&search.found, search.dwarf_path, folders);
    free(search.dwarf_path);
    return search.found;
}

void build_files_close(struct build_files *files)
{
    dwarf_end(files->dwarf);
    if (files->shared)
        build_files_close(files->shared);
    free(files->shared);
    free(files->dwarf_problem);
    for (size_t i = 0; i < files->opened.count; i++)
        elf_end(files->opened.items[i]);
    free(files->opened.items);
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
