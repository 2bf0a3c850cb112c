/* Names, locks and opens a bus's objects. Producers, writerd and the tools all go through here. */
#ifndef SHM_SHM_H
#define SHM_SHM_H

#include <sys/stat.h>

#include "shm/layout.h"

#define TBUS_SHM_FOLDER "/dev/shm"

struct tbus_shm_name {
    char text[sizeof "/tracebus.." + TBUS_MAX_BUS_NAME + 16];
};

struct tbus_bus {
    char name[TBUS_MAX_BUS_NAME + 1];
    bool is_default;
    struct tbus_control *control;
    dev_t device; /* of the control object, as are the next two */
    uid_t owner;
    gid_t group;
    bool shared; /* with that group */
};

/* Sets the name; NULL or "" means the user's default bus. Returns 0 or -EINVAL. */
int tbus_bus_name(struct tbus_bus *bus, const char *name);

struct tbus_shm_name tbus_control_name(const struct tbus_bus *bus);
struct tbus_shm_name tbus_region_name(const struct tbus_bus *bus, uint64_t id);

enum tbus_attach_flag {
    TBUS_ATTACH_CREATE = 1 << 0,
    TBUS_ATTACH_ADMIN = 1 << 1, /* maps it all writable; root may enter others' named buses */
};

/*
 * Maps the control object and returns a descriptor for it, or -errno: -EACCES if the bus is
 * another user's, -EPROTO if the object is garbage, -EPROTONOSUPPORT if it is of another layout
 * version.
 */
int tbus_bus_attach(struct tbus_bus *bus, unsigned flags);
void tbus_bus_detach(struct tbus_bus *bus);

/* Whether a file by one of the bus's names was made by someone who may use the bus. */
bool tbus_bus_admits(const struct tbus_bus *bus, const struct stat *file);

/* Calls `visit` with the id of each region. Returns 0 or -errno. Allocates nothing. */
int tbus_bus_each_region(const struct tbus_bus *bus, void (*visit)(void *context, uint64_t id),
                         void *context);

/* Removes the name of every region, whatever it holds. */
void tbus_bus_remove_regions(const struct tbus_bus *bus);

/* `type` is F_RDLCK, F_WRLCK or F_UNLCK. Never waits. */
bool tbus_lock(int fd, enum tbus_lock which, short type);

/* Whether the lock is held through some other open of the file. */
bool tbus_is_locked(int fd, enum tbus_lock which);

/* The size past which making a file would raise SIGXFSZ. */
uint64_t tbus_file_size_limit(void);

/* Frees a dead region's memory and name. The caller holds TBUS_LOCK_OWNER through `fd`. */
void tbus_region_discard(const struct tbus_bus *bus, uint64_t id, int fd);

void tbus_futex_wait(_Atomic uint32_t *word, uint32_t expected, int64_t nanoseconds);
void tbus_futex_wake(_Atomic uint32_t *word);

/* Ends writerd's sleep. */
void tbus_ring_doorbell(struct tbus_control *control);

/* Never 0. */
uint64_t tbus_random_id(void);

static inline uint64_t tbus_mix(uint64_t value)
{
    value = (value ^ value >> 31) * 0xd6e8feb86659fd93U;
    value = (value ^ value >> 29) * 0x9e3779b97f4a7c15U;
    return value ^ value >> 32;
}

#endif
