#include "libsegment/reader/paths.h"

#include <dirent.h>
#include <errno.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "libsegment/files.h"

/* Folders still to list. They are listed one at a time, so depth costs no descriptors. */
struct folders {
    ARRAY(char *) paths;
    struct map seen; /* links may form loops */
};

/* With the inode, this tells a file from a later one that reuses it, but not from itself sealed. */
static uint64_t path_key(const char *path)
{
    return XXH3_64bits(path, path_sealed_length(path));
}

static void visit_file(struct path_walk *walk, const char *path, ino_t inode, bool given)
{
    if (!map_get(&walk->known, inode, path_key(path)) && walk->found(walk->context, path, given))
        map_put(&walk->known, inode, path_key(path), walk);
}

static void add_folder(struct folders *folders, const char *path, const struct stat *status)
{
    if (map_get(&folders->seen, status->st_dev, status->st_ino))
        return;
    map_put(&folders->seen, status->st_dev, status->st_ino, folders);
    *array_push(&folders->paths) = xstrdup(path);
}

static void visit_entry(struct path_walk *walk, struct folders *folders, const char *path,
                        const struct dirent *entry)
{
    struct stat status;
    if (entry->d_type == DT_REG) {
        visit_file(walk, path, entry->d_ino, false);
    } else if (stat(path, &status) == 0) {
        if (S_ISREG(status.st_mode))
            visit_file(walk, path, status.st_ino, false);
        else if (S_ISDIR(status.st_mode))
            add_folder(folders, path, &status);
    }
}

static int refuse(struct path_walk *walk, const char *path, int error)
{
    if (!walk->repeated)
        reading_say(walk->reading, "cannot read %s: %s; %s", path, strerror(error),
                    error == EACCES ? "read it as its owner, or join its group"
                                    : "give a segment, or a folder of them");
    return -error;
}

static int list_folder(struct path_walk *walk, struct folders *folders, const char *folder)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return refuse(walk, folder, errno);
    const char *slash = path_has_suffix(folder, "/") ? "" : "/";
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        char *path = xasprintf("%s%s%s", folder, slash, entry->d_name);
        visit_entry(walk, folders, path, entry);
        free(path);
    }
    closedir(listing);
    return 0;
}

/* Only the first folder must be readable: one below it may be lost+found. */
static int walk_folder(struct path_walk *walk, const char *path, const struct stat *status)
{
    struct folders folders = {0};
    add_folder(&folders, path, status);
    int result = 0;
    for (size_t i = 0; i < folders.paths.count; i++) {
        int error = list_folder(walk, &folders, folders.paths.items[i]);
        result = i == 0 ? error : result;
        free(folders.paths.items[i]);
    }
    free(folders.paths.items);
    map_free(&folders.seen);
    return result;
}

int paths_walk(struct path_walk *walk, const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return refuse(walk, path, errno);
    if (S_ISDIR(status.st_mode))
        return walk_folder(walk, path, &status);
    if (S_ISREG(status.st_mode)) {
        visit_file(walk, path, status.st_ino, true);
        return 0;
    }
    if (!walk->repeated)
        reading_say(walk->reading, "%s is not a regular file or a folder; save it to a file first",
                    path);
    return -ESPIPE;
}
