#include "shm/shm.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    ID_DIGITS = 16,
    ATTACH_ATTEMPTS = 1000, /* a millisecond apart: a writerd on its way out may be preempted */
};

static const char hex_digits[] = "0123456789abcdef";

int tbus_bus_name(struct tbus_bus *bus, const char *name)
{
    bus->is_default = !name || !*name;
    if (bus->is_default) {
        snprintf(bus->name, sizeof bus->name, "user-%u", geteuid());
        return 0;
    }
    size_t size = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-");
    if (name[size] || size > TBUS_MAX_BUS_NAME)
        return -EINVAL;
    memcpy(bus->name, name, size + 1);
    return 0;
}

/* No stdio here: a forked child may need a name inside a signal handler. */
static struct tbus_shm_name object_name(const struct tbus_bus *bus, const char *suffix)
{
    struct tbus_shm_name name;
    stpcpy(stpcpy(stpcpy(stpcpy(name.text, "/tracebus."), bus->name), "."), suffix);
    return name;
}

struct tbus_shm_name tbus_control_name(const struct tbus_bus *bus)
{
    return object_name(bus, "control");
}

struct tbus_shm_name tbus_region_name(const struct tbus_bus *bus, uint64_t id)
{
    char digits[ID_DIGITS + 1] = "";
    for (int i = ID_DIGITS - 1; i >= 0; i--, id >>= 4)
        digits[i] = hex_digits[id & 15];
    return object_name(bus, digits);
}

bool tbus_lock(int fd, enum tbus_lock which, short type)
{
    return fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = type, .l_start = which, .l_len = 1}) ==
           0;
}

bool tbus_is_locked(int fd, enum tbus_lock which)
{
    struct flock probe = {.l_type = F_WRLCK, .l_start = which, .l_len = 1};
    return fcntl(fd, F_OFD_GETLK, &probe) != 0 || probe.l_type != F_UNLCK;
}

uint64_t tbus_file_size_limit(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 ? limit.rlim_cur : UINT64_MAX;
}

/* Anyone can take a name in /dev/shm first, so the owner decides, not the name. */
static bool may_join(const struct tbus_bus *bus, const struct stat *file, unsigned flags)
{
    if (!S_ISREG(file->st_mode))
        return false;
    if (file->st_uid == geteuid())
        return true;
    if (bus->is_default || file->st_mode & S_IRWXO)
        return false;
    bool member = file->st_gid == getegid() || group_member(file->st_gid);
    return (file->st_mode & S_IWGRP && member) || (flags & TBUS_ATTACH_ADMIN && geteuid() == 0);
}

bool tbus_bus_admits(const struct tbus_bus *bus, const struct stat *file)
{
    return S_ISREG(file->st_mode) &&
           (file->st_uid == bus->owner || (bus->shared && file->st_gid == bus->group));
}

/* Returns -EAGAIN if the object is being removed. */
static int map_control(struct tbus_bus *bus, int fd, unsigned flags)
{
    struct stat file;
    bool held = tbus_lock(fd, TBUS_LOCK_MAPPED, F_RDLCK);
    if (fstat(fd, &file) != 0)
        return -errno;
    if (!may_join(bus, &file, flags))
        return -EACCES;
    if (!held || file.st_nlink == 0)
        return -EAGAIN;

    uint64_t magic = 0;
    if (pread(fd, &magic, sizeof magic, 0) > 0 && magic != 0 && magic != TBUS_CONTROL_MAGIC)
        return tbus_magic_is_of_other_version(magic, TBUS_CONTROL_MAGIC) ? -EPROTONOSUPPORT
                                                                         : -EPROTO;
    struct tbus_control *control;
    if ((size_t)file.st_size < sizeof *control && tbus_file_size_limit() < sizeof *control)
        return -EFBIG;
    if (fallocate(fd, 0, 0, sizeof *control) != 0)
        return errno == EINTR ? -EAGAIN : -errno;
    control = mmap(NULL, sizeof *control, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (control == MAP_FAILED)
        return -errno;

    if (atomic_load(&control->id) == 0)
        atomic_compare_exchange_strong(&control->id, &(uint64_t){0}, tbus_random_id());
    atomic_store(&control->magic, TBUS_CONTROL_MAGIC);
    /* This fails, harmlessly, where pages are larger than 4 KiB. */
    if (!(flags & TBUS_ATTACH_ADMIN))
        mprotect(&control->writerd,
                 offsetof(struct tbus_control, timers) - offsetof(struct tbus_control, writerd),
                 PROT_READ);
    bus->control = control;
    bus->device = file.st_dev;
    bus->owner = file.st_uid;
    bus->group = file.st_gid;
    bus->shared = file.st_mode & S_IWGRP;
    return 0;
}

/* O_CREAT alone is refused on another user's file under fs.protected_regular. */
static int open_control(const struct tbus_bus *bus, unsigned flags)
{
    struct tbus_shm_name name = tbus_control_name(bus);
    int fd = shm_open(name.text, O_RDWR, 0);
    if (fd < 0 && errno == ENOENT && flags & TBUS_ATTACH_CREATE) {
        fd = shm_open(name.text, O_RDWR | O_CREAT | O_EXCL, 0600);
        if (fd >= 0)
            fchmod(fd, 0600); /* whatever the umask */
    }
    if (fd < 0)
        return errno == EEXIST ? -EAGAIN : -errno;
    return fd;
}

int tbus_bus_attach(struct tbus_bus *bus, unsigned flags)
{
    for (int attempt = 0; attempt < ATTACH_ATTEMPTS; attempt++) {
        int fd = open_control(bus, flags);
        int error = fd < 0 ? fd : map_control(bus, fd, flags);
        if (error == 0)
            return fd;
        if (fd >= 0)
            close(fd);
        if (error != -EAGAIN)
            return error;
        nanosleep(&(struct timespec){0, MILLISECOND}, NULL);
    }
    return -EAGAIN;
}

void tbus_bus_detach(struct tbus_bus *bus)
{
    munmap(bus->control, sizeof *bus->control);
    bus->control = NULL;
}

static uint64_t parse_id(const char *digits)
{
    if (strspn(digits, hex_digits) != ID_DIGITS || digits[ID_DIGITS])
        return 0;
    uint64_t id = 0;
    for (; *digits; digits++)
        id = id << 4 | (uint64_t)(strchr(hex_digits, *digits) - hex_digits);
    return id;
}

int tbus_bus_each_region(const struct tbus_bus *bus, void (*visit)(void *context, uint64_t id),
                         void *context)
{
    int folder = open(TBUS_SHM_FOLDER, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return -errno;
    struct tbus_shm_name stem = object_name(bus, "");
    const char *prefix = stem.text + 1;
    size_t prefix_size = strlen(prefix);

    _Alignas(struct dirent64) char entries[2048];
    ssize_t size;
    while ((size = getdents64(folder, entries, sizeof entries)) > 0) {
        for (const char *at = entries; at < entries + size;) {
            const char *name = at + offsetof(struct dirent64, d_name);
            uint64_t id = strncmp(name, prefix, prefix_size) ? 0 : parse_id(name + prefix_size);
            if (id)
                visit(context, id);
            at += ((const struct dirent64 *)at)->d_reclen;
        }
    }
    int error = size < 0 ? -errno : 0;
    close(folder);
    return error;
}

static void remove_name(void *bus, uint64_t id)
{
    shm_unlink(tbus_region_name(bus, id).text);
}

void tbus_bus_remove_regions(const struct tbus_bus *bus)
{
    tbus_bus_each_region(bus, remove_name, (void *)bus);
}

/*
 * A forked child that has not emitted yet still tests this region's gates, so the table stays
 * backed, and zeroed to send that child into libbus. The memory is freed by hand because in a
 * sticky folder only the owner can remove the name.
 */
void tbus_region_discard(const struct tbus_bus *bus, uint64_t id, int fd)
{
    off_t kept = tbus_is_locked(fd, TBUS_LOCK_MAPPED) ? lseek(fd, 0, SEEK_HOLE) : 0;
    uint64_t *table = MAP_FAILED;
    if (kept >= TBUS_TABLE_OFFSET)
        table = mmap(NULL, (size_t)kept, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (table != MAP_FAILED) {
        /* The magic goes first: whoever finds a half-wiped region then finishes the job. */
        __atomic_store_n(table, TBUS_REGION_DISCARDED, __ATOMIC_SEQ_CST);
        memset(table + 1, 0, (size_t)kept - sizeof *table);
        munmap(table, (size_t)kept);
    } else {
        kept = 0;
    }
    fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, kept, INT64_MAX / 2);
    shm_unlink(tbus_region_name(bus, id).text);
}

void tbus_futex_wait(_Atomic uint32_t *word, uint32_t expected, int64_t nanoseconds)
{
    struct timespec timeout = {nanoseconds / SECOND, nanoseconds % SECOND};
    syscall(SYS_futex, word, FUTEX_WAIT, expected, &timeout, NULL, 0);
}

void tbus_futex_wake(_Atomic uint32_t *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

void tbus_ring_doorbell(struct tbus_control *control)
{
    atomic_fetch_add(&control->doorbell, 1);
    tbus_futex_wake(&control->doorbell);
}

uint64_t tbus_random_id(void)
{
    uint64_t id;
    if (getrandom(&id, sizeof id, GRND_NONBLOCK) != sizeof id)
        id = tbus_mix(tbus_mix(tbus_counter() ^ (uintptr_t)&id) + (uint64_t)gettid());
    return id ? id : 1;
}
