#include "libsymbols/probes/program.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <glob.h>
#include <inttypes.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xxhash.h>

#define LOADER "/lib64/ld-linux-x86-64.so.2"

enum {
    LARGEST_FAMILY = 1 << 16
};

static int add_opened(struct elf_program *program, const char *opened_as, const char *path)
{
    struct stat status;
    if (stat(opened_as, &status) != 0)
        return -errno;
    if (!S_ISREG(status.st_mode))
        return -ENOEXEC;
    for (size_t i = 0; i < program->files.count; i++)
        if (program->files.items[i]->device == status.st_dev &&
            program->files.items[i]->inode == status.st_ino)
            return 0;
    int fd = open(opened_as, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return -errno;
    struct elf_file *file = elf_file_open(fd, path);
    if (!file)
        return -ENOEXEC;
    *array_push(&program->files) = file;
    return 0;
}

int program_add_file(struct elf_program *program, const char *path)
{
    return add_opened(program, path, path);
}

int program_add_libraries(struct elf_program *program, const char *path)
{
    int listing[2];
    char *absolute = realpath(path, NULL);
    if (!absolute || pipe2(listing, O_CLOEXEC) != 0) {
        int error = errno;
        free(absolute);
        return -error;
    }
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, listing[1], STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    pid_t loader;
    int error = posix_spawn(&loader, LOADER, &actions, NULL,
                            (char *[]){LOADER, "--list", absolute, NULL}, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(listing[1]);
    free(absolute);

    /* Each line is like "libc.so.6 => /lib/libc.so.6 (0x7f...)". */
    FILE *lines = fdopen(listing[0], "r");
    char *line = NULL;
    for (size_t room = 0; lines && getline(&line, &room, lines) > 0;) {
        char *arrow = strstr(line, " => "), *end = strrchr(line, '(');
        char *library = arrow ? arrow + strlen(" => ") : line + strspn(line, "\t");
        if (end && end > library && strchr(library, '/')) {
            end[-1] = '\0';
            program_add_file(program, library);
        }
    }
    free(line);
    if (lines)
        fclose(lines);
    if (!error)
        TEMP_FAILURE_RETRY(waitpid(loader, NULL, 0));
    return -error;
}

static int add_within_root(struct elf_program *program, pid_t pid, const char *path)
{
    char *within_root = xasprintf("/proc/%d/root%s", pid, path);
    int error = add_opened(program, within_root, path);
    free(within_root);
    return error;
}

static uint64_t hash_path(const char *path)
{
    return XXH3_64bits(path, strlen(path));
}

void program_note_known(const struct elf_program *program, struct map *known)
{
    for (size_t i = 0; i < program->files.count; i++) {
        const struct elf_file *file = program->files.items[i];
        char *resolved = realpath(file->path, NULL); /* as the kernel will give it */
        map_put(known, file->inode, hash_path(file->path), known);
        if (resolved)
            map_put(known, file->inode, hash_path(resolved), known);
        free(resolved);
    }
}

void program_add_mapped(struct elf_program *program, pid_t pid, const char *path, uint64_t inode,
                        struct map *known)
{
    if (*path != '/' || !inode || map_get(known, inode, hash_path(path)))
        return;
    struct stat own;
    int error = add_within_root(program, pid, path);
    /* The process may have ended already, and the next to run this file should be probed. */
    if (error == -ENOENT && stat(path, &own) == 0 && own.st_ino == inode)
        error = program_add_file(program, path);
    if (error != -ENOENT)
        map_put(known, inode, hash_path(path), known);
}

struct probed_mapping {
    uint64_t start, end, inode;
    char *path;
};

/*
 * Parses "START-END PERMISSIONS OFFSET MAJOR:MINOR INODE PATH". False unless it is a file's code.
 */
static bool parse_mapping(char *line, struct probed_mapping *mapping)
{
    char *rest;
    mapping->start = strtoull(line, &rest, 16);
    mapping->end = strtoull(rest + 1, &rest, 16);
    if (strlen(rest) < sizeof " r-xp" || rest[3] != 'x')
        return false;
    strtoull(rest + strlen(" r-xp"), &rest, 16);
    rest += 1 + strcspn(rest + 1, " ");
    mapping->inode = strtoull(rest, &rest, 10);
    rest[strcspn(rest, "\n")] = '\0';
    mapping->path = rest + strspn(rest, " ");
    return *mapping->path == '/';
}

/* map_files also reaches a file that an upgrade has replaced, but only root may open it. */
static void add_mapping(struct elf_program *program, pid_t pid,
                        const struct probed_mapping *mapping)
{
    char *link =
        xasprintf("/proc/%d/map_files/%" PRIx64 "-%" PRIx64, pid, mapping->start, mapping->end);
    if (add_opened(program, link, mapping->path) != 0)
        add_within_root(program, pid, mapping->path);
    free(link);
}

/* If the main thread has ended before the others, /proc/PID shows no memory, but /proc/TID does. */
static pid_t living_thread(pid_t pid)
{
    char *path = xasprintf("/proc/%d/exe", pid), first;
    bool has_ended = readlink(path, &first, 1) < 0 && errno == ENOENT;
    free(path);
    if (!has_ended)
        return pid;
    glob_t links;
    path = xasprintf("/proc/%d/task/*/exe", pid);
    glob(path, GLOB_NOSORT, NULL, &links);
    for (size_t i = 0; i < links.gl_pathc && has_ended; i++) {
        has_ended = readlink(links.gl_pathv[i], &first, 1) < 0;
        if (!has_ended)
            pid = (pid_t)strtol(strstr(links.gl_pathv[i], "task/") + strlen("task/"), NULL, 10);
    }
    globfree(&links);
    free(path);
    return pid;
}

int program_add_process(struct elf_program *program, pid_t pid, struct map *known)
{
    pid = living_thread(pid);
    char *line = xasprintf("/proc/%d/maps", pid);
    FILE *maps = fopen(line, "re");
    int error = maps ? 0 : -errno;
    size_t room = strlen(line) + 1;
    struct probed_mapping mapping;
    bool has_new = !known;
    while (maps && !has_new && getline(&line, &room, maps) > 0)
        has_new = parse_mapping(line, &mapping) &&
                  !map_get(known, mapping.inode, hash_path(mapping.path));
    if (maps)
        fseek(maps, 0, SEEK_SET);
    while (maps && has_new && getline(&line, &room, maps) > 0) {
        if (!parse_mapping(line, &mapping))
            continue;
        add_mapping(program, pid, &mapping);
        if (known)
            map_put(known, mapping.inode, hash_path(mapping.path), known);
    }
    if (maps)
        fclose(maps);
    free(line);
    return error;
}

int program_add_family(struct elf_program *program, pid_t pid)
{
    struct map known = {0};
    ARRAY(pid_t) family = {0};
    *array_push(&family) = pid;
    int error = program_add_process(program, pid, &known);
    for (size_t i = 0; i < family.count && family.count < LARGEST_FAMILY; i++) {
        glob_t lists;
        char *text = xasprintf("/proc/%d/task/*/children", family.items[i]);
        size_t room = strlen(text) + 1;
        glob(text, GLOB_NOSORT, NULL, &lists);
        for (size_t j = 0; j < lists.gl_pathc; j++) {
            FILE *list = fopen(lists.gl_pathv[j], "re");
            while (list && getdelim(&text, &room, ' ', list) > 0) {
                pid_t child = *array_push(&family) = (pid_t)strtol(text, NULL, 10);
                program_add_process(program, child, &known);
            }
            if (list)
                fclose(list);
        }
        globfree(&lists);
        free(text);
    }
    free(family.items);
    map_free(&known);
    return error;
}

void program_free(struct elf_program *program)
{
    for (size_t i = 0; i < program->files.count; i++)
        elf_file_close(program->files.items[i]);
    free(program->files.items);
    *program = (struct elf_program){0};
}

static bool matches_any(const char *const *patterns, const char *name)
{
    while (*patterns && fnmatch(*patterns, name, 0) != 0)
        patterns++;
    return *patterns;
}

/*
 * These hold the machinery, or use it within themselves, with none of the program's frames between.
 */
static bool is_runtime(const struct elf_file *file)
{
    static const char *const runtimes[] = {
        "libc.so*",     "ld-*",         "libpthread*",  "libgcc_s.*", "libstdc++.*", "libc++*",
        "libjemalloc*", "libtcmalloc*", "libmimalloc*", "libunwind*", "libcrypto.*", NULL};
    const char *slash = strrchr(file->path, '/');
    return !file->is_executable && matches_any(runtimes, slash ? slash + 1 : file->path);
}

bool program_uses(const struct elf_program *program, const char *const *symbols)
{
    for (size_t i = 0; i < program->files.count; i++)
        for (const char *const *name = symbols; *name; name++)
            if (!is_runtime(program->files.items[i]) &&
                elf_file_symbol(program->files.items[i], *name))
                return true;
    return false;
}
