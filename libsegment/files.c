#include "libsegment/files.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "common/compare.h"
#include "libsegment/format.h"

bool path_has_suffix(const char *path, const char *suffix)
{
    size_t length = strlen(path), suffix_length = strlen(suffix);
    return length >= suffix_length && strcmp(path + length - suffix_length, suffix) == 0;
}

size_t path_sealed_length(const char *path)
{
    size_t extra = strlen(SEGMENT_OPEN_SUFFIX) - strlen(SEGMENT_SUFFIX);
    return strlen(path) - (path_has_suffix(path, SEGMENT_OPEN_SUFFIX) ? extra : 0);
}

bool path_names_segment(const char *path)
{
    return path_has_suffix(path, SEGMENT_SUFFIX) || path_has_suffix(path, SEGMENT_OPEN_SUFFIX);
}

char *segment_sealed_path(const char *path)
{
    return xasprintf("%.*s", (int)path_sealed_length(path), path);
}

char *segment_open_path(const char *path)
{
    int stem = (int)(path_sealed_length(path) - strlen(SEGMENT_SUFFIX));
    return xasprintf("%.*s" SEGMENT_OPEN_SUFFIX, stem, path);
}

char *segment_new_path(const char *folder, uint64_t number, uint32_t nonce)
{
    char stamp[32];
    time_t now = time(NULL);
    strftime(stamp, sizeof stamp, "%Y%m%dT%H%M%SZ", gmtime_r(&now, &(struct tm){0}));
    return xasprintf("%s/%08" PRIu64 "-%s-%08" PRIx32 SEGMENT_OPEN_SUFFIX, folder, number, stamp,
                     nonce);
}

static bool parse_name(const char *name, struct listed_segment *file)
{
    size_t digits = strspn(name, "0123456789");
    if (digits < 8 || digits > 18)
        return false;
    const char *rest = name + digits;
    for (const char *form = "-########T######Z-########"; *form; form++, rest++)
        if (*form == '#' ? !isxdigit((unsigned char)*rest) : *rest != *form)
            return false;
    file->number = strtoull(name, NULL, 10);
    file->open = strcmp(rest, SEGMENT_OPEN_SUFFIX) == 0;
    return file->open || strcmp(rest, SEGMENT_SUFFIX) == 0;
}

static int by_number(const void *a, const void *b)
{
    const struct listed_segment *left = a, *right = b;
    return COMPARE(left->number, right->number);
}

struct segment_listing segment_listing_read(const char *folder)
{
    struct segment_listing listing = {0};
    DIR *entries = opendir(folder);
    if (!entries)
        return listing;
    for (const struct dirent *entry; (entry = readdir(entries));) {
        struct listed_segment file;
        struct stat status;
        if (!parse_name(entry->d_name, &file) ||
            fstatat(dirfd(entries), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
            !S_ISREG(status.st_mode))
            continue;
        file.path = xasprintf("%s/%s", folder, entry->d_name);
        file.size = (uint64_t)status.st_size;
        file.modified = status.st_mtim.tv_sec * SECOND + status.st_mtim.tv_nsec;
        *array_push(&listing.files) = file;
    }
    closedir(entries);
    if (listing.files.count > 0)
        qsort(listing.files.items, listing.files.count, sizeof *listing.files.items, by_number);
    return listing;
}

void segment_listing_free(struct segment_listing *listing)
{
    for (size_t i = 0; i < listing->files.count; i++)
        free(listing->files.items[i].path);
    free(listing->files.items);
}
