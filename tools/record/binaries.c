#include "tools/record/binaries.h"

#include <elfutils/libdwelf.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/sendfile.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/code.h"
#include "common/message.h"
#include "libsymbols/symbols.h"

static bool is_found_by_path(const struct build *build)
{
    struct symbol_folders none = {0};
    struct build_files files = build_files_open(build, &none);
    bool is_found = files.code;
    build_files_close(&files);
    symbol_folders_free(&none);
    return is_found;
}

/* Returns 0 or -errno. */
static int copy_into(const char *folder, const struct elf_file *file, const struct build *build)
{
    const char *base = basename(file->path);
    char *name = xasprintf("%.*s-%016" PRIx64, (int)strcspn(base, " "), base,
                           XXH3_64bits(build->id, build->id_size));
    mkdir(folder, 0700);
    int parent = open(folder, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    int copy =
        parent < 0 ? -1 : openat(parent, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    ssize_t sent = copy < 0 ? -1 : 1;
    for (off_t offset = 0; sent > 0;)
        sent = sendfile(copy, file->fd, &offset, INT32_MAX);
    int error =
        sent < 0 && errno != EEXIST ? -errno : 0; /* an earlier recording may have kept it */
    if (error && copy >= 0)
        unlinkat(parent, name, 0);
    if (copy >= 0)
        close(copy);
    if (parent >= 0)
        close(parent);
    free(name);
    return error;
}

void keep_hidden_binaries(const struct elf_program *program, const char *dir)
{
    char *folder = xasprintf("%s/" KEPT_BINARIES, dir);
    bool has_kept = false;
    for (size_t i = 0; i < program->files.count; i++) {
        const struct elf_file *file = program->files.items[i];
        const void *id = NULL;
        ssize_t id_size = dwelf_elf_gnu_build_id(file->elf, &id);
        const struct build build = {.path = file->path, .id = id, .id_size = (size_t)id_size};
        if (id_size <= 0 || id_size > TBUS_MAX_BUILD_ID || is_found_by_path(&build))
            continue;
        int error = copy_into(folder, file, &build);
        if (error)
            say("cannot copy %s to %s: %s; its functions will be shown as offsets", file->path,
                folder, strerror(-error));
        has_kept |= !error;
    }
    if (has_kept)
        say("the program's files cannot be found by their paths here, so they were copied to %s",
            folder);
    free(folder);
}
