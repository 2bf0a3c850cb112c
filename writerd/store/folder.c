#include "writerd/store/folder.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/message.h"
#include "shm/shm.h"
#include "writerd/store/pending.h"

#define LOCK_NAME ".writerd.lock"

static struct origin local_origin(void)
{
    struct origin origin = {0};
    gethostname(origin.host, sizeof origin.host - 1);
    char text[64] = "";
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    bool known = file && fgets(text, sizeof text, file);
    if (file)
        fclose(file);
    /* An unknown boot must not pass for any other. */
    if (!known)
        snprintf(text, sizeof text, "%016" PRIx64 "%016" PRIx64, tbus_random_id(),
                 tbus_random_id());

    size_t digits = 0;
    for (const char *at = text; *at && digits < 2 * sizeof origin.boot_id; at++) {
        if (!isxdigit((unsigned char)*at))
            continue;
        uint8_t *byte = &origin.boot_id[digits++ / 2];
        *byte = (uint8_t)(*byte << 4 | (*at <= '9' ? *at - '0' : (*at | 0x20) - 'a' + 10));
    }
    return origin;
}

/* Segments are no more readable than the bus. */
static int share(const struct folder *folder, int fd, mode_t mode)
{
    if (folder->group == NO_GROUP)
        return 0;
    return fchown(fd, (uid_t)-1, folder->group) == 0 && fchmod(fd, mode) == 0 ? 0 : -errno;
}

static int make_folders(const struct folder *folder, char *path)
{
    if (mkdir(path, 0700) != 0) {
        char *slash = strrchr(path, '/');
        if (errno != ENOENT || !slash || slash == path)
            return errno == EEXIST ? 0 : -errno;
        *slash = '\0';
        int error = make_folders(folder, path);
        *slash = '/';
        if (error || (mkdir(path, 0700) != 0 && errno != EEXIST))
            return error ? error : -errno;
    }
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    int error = share(folder, fd, 0750);
    close(fd);
    return error;
}

static bool is_linked(int fd)
{
    struct stat file;
    return fstat(fd, &file) == 0 && file.st_nlink > 0;
}

/* Returns -EBUSY, with the holder's own words in `holder`, if another writerd has the folder. */
static int lock_folder(struct folder *folder, char *holder, size_t holder_size)
{
    int error = make_folders(folder, folder->path);
    char *path = xasprintf("%s/" LOCK_NAME, folder->path);
    while (!error && !is_linked(folder->lock_fd)) {
        if (folder->lock_fd >= 0)
            close(folder->lock_fd);
        folder->lock_fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
        if (folder->lock_fd < 0) {
            error = -errno;
        } else if (flock(folder->lock_fd, LOCK_EX | LOCK_NB) != 0) {
            error = errno == EWOULDBLOCK && read(folder->lock_fd, holder, holder_size - 1) >= 0
                        ? -EBUSY
                        : -errno;
            close(folder->lock_fd);
            folder->lock_fd = -1;
        } else if (ftruncate(folder->lock_fd, 0) == 0) {
            dprintf(folder->lock_fd, "pid %d", getpid());
        }
    }
    free(path);
    return error;
}

int folder_restore(struct folder *folder)
{
    char holder[32];
    return lock_folder(folder, holder, sizeof holder);
}

bool waited_before(int64_t deadline)
{
    nanosleep(&(struct timespec){0, 2 * MILLISECOND}, NULL);
    return tbus_monotonic_ns() < deadline;
}

void folder_open(struct folder *folder, const char *path, gid_t group)
{
    char *here = *path == '/' ? NULL : getcwd(NULL, 0);
    *folder = (struct folder){.path = here ? xasprintf("%s/%s", here, path) : xstrdup(path),
                              .group = group,
                              .origin = local_origin(),
                              .lock_fd = -1,
                              .next_number = 1};
    free(here);
    for (size_t size = strlen(folder->path); size > 1 && folder->path[size - 1] == '/';)
        folder->path[--size] = '\0';

    char holder[32] = "";
    int error;
    int64_t deadline = tbus_monotonic_ns() + PREDECESSOR_GRACE;
    while ((error = lock_folder(folder, holder, sizeof holder)) == -EBUSY &&
           waited_before(deadline))
        continue;
    if (error == -EBUSY)
        die(STATUS_FAILURE, "another writerd (%s) writes to %s; stop it, or choose another folder",
            holder, path);
    if (error)
        die(STATUS_FAILURE, "cannot write to %s: %s; choose a folder that you may write to", path,
            strerror(-error));

    struct segment_listing list = segment_listing_read(folder->path);
    if (list.files.count > 0)
        folder->next_number = list.files.items[list.files.count - 1].number + 1;
    segment_listing_free(&list);
}

void folder_close(struct folder *folder)
{
    char *path = xasprintf("%s/" LOCK_NAME, folder->path);
    if (is_linked(folder->lock_fd))
        unlink(path);
    free(path);
    if (folder->lock_fd >= 0)
        close(folder->lock_fd);
    free(folder->path);
}

int folder_create_segment(struct folder *folder, char **path)
{
    *path = segment_new_path(folder->path, folder->next_number, (uint32_t)tbus_random_id());
    int fd = open(*path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    /* The lock lasts as long as any write does, even one that outlives this process. */
    int error = fd < 0 || flock(fd, LOCK_EX) != 0 ? -errno : share(folder, fd, 0640);
    if (!error) {
        folder->next_number++;
        return fd;
    }
    if (fd >= 0) {
        unlink(*path);
        close(fd);
    }
    free(*path);
    *path = NULL;
    return error;
}

static int sync_names(const struct folder *folder)
{
    int fd = open(folder->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int error = fd >= 0 && fsync(fd) == 0 ? 0 : -errno;
    if (fd >= 0)
        close(fd);
    return error;
}

int folder_sync_segment(const struct folder *folder, int fd)
{
    return fdatasync(fd) == 0 ? sync_names(folder) : -errno;
}

int folder_seal_segment(const struct folder *folder, int fd, const char *path)
{
    char *sealed = segment_sealed_path(path);
    if (folder->handover)
        pending_add(sealed);
    int error = fsync(fd) == 0 && rename(path, sealed) == 0 ? sync_names(folder) : -errno;
    if (folder->handover)
        sem_post(folder->handover);
    free(sealed);
    return error;
}
