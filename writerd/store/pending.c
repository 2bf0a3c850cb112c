#include "writerd/store/pending.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <unistd.h>

#include "common/message.h"

#define MARKER_SUFFIX ".pending"

static char *marker_of(const char *segment)
{
    const char *name = strrchr(segment, '/') + 1;
    return xasprintf("%.*s.%s" MARKER_SUFFIX, (int)(name - segment), segment, name);
}

void pending_add(const char *segment)
{
    char *marker = marker_of(segment);
    int fd = open(marker, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (fd >= 0)
        close(fd);
    else if (errno != ENOENT)
        say("cannot queue %s for --on-rotate: %s; hand it over yourself", segment, strerror(errno));
    free(marker);
}

bool pending_remove(const char *segment)
{
    char *marker = marker_of(segment);
    bool removed = unlink(marker) == 0;
    free(marker);
    return removed;
}

static int is_marker(const struct dirent *entry)
{
    return fnmatch(".[0-9]*" SEGMENT_SUFFIX MARKER_SUFFIX, entry->d_name, 0) == 0;
}

static bool is_absent(const char *path)
{
    return access(path, F_OK) != 0 && errno == ENOENT;
}

/* The marker comes before the rename that seals, so the open name has to be looked at first. */
static bool is_ready(const char *segment)
{
    char *open_path = segment_open_path(segment);
    bool sealed = is_absent(open_path), gone = sealed && is_absent(segment);
    free(open_path);
    if (gone)
        pending_remove(segment);
    return sealed && !gone;
}

struct segment_listing pending_list(const struct folder *folder)
{
    struct segment_listing list = {0};
    struct dirent **markers = NULL;
    int count = scandir(folder->path, &markers, is_marker, alphasort);
    for (int i = 0; i < count; i++) {
        const char *name = markers[i]->d_name + 1;
        int size = (int)(strlen(name) - strlen(MARKER_SUFFIX));
        char *segment = xasprintf("%s/%.*s", folder->path, size, name);
        if (is_ready(segment))
            *array_push(&list.files) = (struct listed_segment){segment, strtoull(name, NULL, 10)};
        else
            free(segment);
        free(markers[i]);
    }
    free(markers);
    return list;
}
