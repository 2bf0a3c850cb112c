#include "writerd/store/space.h"

#include <sys/param.h>
#include <sys/statvfs.h>

enum {
    LARGEST_DEFAULT_RESERVE = 1 << 30,
    LARGEST_ALLOWANCE = 16 << 20, /* others write to the disk too */
};

/* Returns false for a file system that has no size. */
static bool measure(const char *folder, uint64_t *size, uint64_t *free_bytes)
{
    struct statvfs disk;
    if (statvfs(folder, &disk) != 0 || disk.f_blocks == 0)
        return false;
    *size = disk.f_blocks * disk.f_frsize;
    *free_bytes = disk.f_bavail * disk.f_frsize;
    return true;
}

void space_start(struct space *space, const struct settings *settings, const char *folder)
{
    *space = (struct space){.reserve = settings->keep_free};
    uint64_t size, free_bytes;
    if (settings->chose_keep_free || !measure(folder, &size, &free_bytes))
        return;
    space->reserve = MIN(size / 10, LARGEST_DEFAULT_RESERVE);
    /* One job that somebody waits for should still work on a disk that is nearly full. */
    if (!settings_stay(settings))
        space->reserve = MIN(space->reserve, free_bytes / 2);
}

void space_look(struct space *space, const char *folder, uint64_t unwritten)
{
    uint64_t size, free_bytes, reserve = space->reserve;
    if (reserve == 0 || !measure(folder, &size, &free_bytes)) {
        *space = (struct space){SPACE_AMPLE, reserve, LARGEST_ALLOWANCE};
        return;
    }
    free_bytes -= MIN(unwritten, free_bytes);
    /* A little more than the reserve ends a shortage, so that it does not come and go. */
    uint64_t ample = space->level == SPACE_AMPLE ? reserve : reserve + reserve / 8;
    if (free_bytes > ample)
        space->level = SPACE_AMPLE;
    else
        space->level = free_bytes > reserve / 2 ? SPACE_LOW : SPACE_GONE;
    uint64_t floor = space->level == SPACE_AMPLE ? reserve : reserve / 2;
    space->allowance = (int64_t)MIN(free_bytes - MIN(floor, free_bytes), LARGEST_ALLOWANCE);
}
