/*
 * Makes this process's region and grows it. The file is sized once, sparsely, and mapped with no
 * access; pieces are then reserved and opened up, which needs no descriptor, name or privilege.
 */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "libbus/state.h"
#include "shm/leftovers.h"

enum {
    DEFAULT_BUDGET = 256 << 20,
    TABLE_SPARE = 256 << 10, /* for the sites of plugins that are loaded later */
    MIN_TABLE = 16 << 10,
    MAX_STATIC_TABLE_NEED = 16 << 20,
    MIN_REGION = TBUS_TABLE_OFFSET + 4 * TBUS_MIN_RING_SIZE,
    LARGEST_PAGE = 64 << 10,
    NAME_ATTEMPTS = 8,
};

static uint64_t smaller(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static uint64_t free_shared_memory(void)
{
    struct statvfs folder;
    bool known = statvfs(TBUS_SHM_FOLDER, &folder) == 0 && folder.f_blocks > 0;
    return known ? folder.f_bavail * folder.f_frsize : UINT64_MAX;
}

/* Backs [from, to) with memory, so that touching it can never raise SIGBUS. */
static bool reserve(void *region, uint64_t from, uint64_t to)
{
    uint64_t page = (uint64_t)getpagesize();
    uint8_t *start = (uint8_t *)region + (from + page - 1) / page * page;
    uint8_t *end = (uint8_t *)region + (to + page - 1) / page * page;
    size_t size = (size_t)(end - start);
    if (size == 0 || (mprotect(start, size, PROT_READ | PROT_WRITE) == 0 &&
                      madvise(start, size, MADV_POPULATE_WRITE) == 0))
        return true;
    madvise(start, size, MADV_REMOVE);
    mprotect(start, size, PROT_NONE);
    return false;
}

void tbus_region_grow_table(struct tbus_presence *process)
{
    uint64_t reserved = atomic_load(&process->table_reserved);
    uint64_t used = atomic_load(&process->table_used);
    uint64_t need = smaller(atomic_load(&tbus_program.static_table_need), MAX_STATIC_TABLE_NEED) +
                    atomic_load(&tbus_program.dynamic_table_need);
    need = need > used ? need : used;
    if (reserved >= smaller(need + TABLE_SPARE / 2, process->table_size))
        return;

    uint64_t step = smaller(need + TABLE_SPARE, process->table_size) - reserved;
    step = smaller(step, free_shared_memory() / 16 + MIN_TABLE);
    if (reserve(process->region, TBUS_TABLE_OFFSET + reserved, TBUS_TABLE_OFFSET + reserved + step))
        atomic_store(&process->table_reserved, (uint32_t)(reserved + step));
}

static uint64_t wanted_ring_size(void)
{
    uint64_t size = tbus_program.config.ring_size;
    if (!size)
        size = atomic_load(&tbus_program.config.bus.control->ring_size);
    if (!size)
        return TBUS_DEFAULT_RING_SIZE;
    uint64_t rounded = TBUS_MIN_RING_SIZE;
    while (rounded < smaller(size, TBUS_MAX_RING_SIZE))
        rounded *= 2;
    return rounded;
}

/* Half the budget goes out in full rings. The rest is stretched, to last some 2,000 threads more.
 */
static uint64_t affordable_ring_size(const struct tbus_presence *process)
{
    uint64_t eighths = process->spent * 8 / process->budget;
    uint64_t size = wanted_ring_size() >> (eighths < 4    ? 0
                                           : eighths == 4 ? 2
                                           : eighths == 5 ? 4
                                                          : 30);
    uint64_t share = free_shared_memory() / 4;
    while (size > TBUS_MIN_RING_SIZE && (size > share || size > process->budget - process->spent))
        size /= 2;
    return size > TBUS_MIN_RING_SIZE ? size : TBUS_MIN_RING_SIZE;
}

struct tbus_ring *tbus_region_add_ring(struct tbus_presence *process, uint64_t *capacity)
{
    if (process->lane_count == TBUS_MAX_RINGS ||
        process->budget - process->spent < TBUS_MIN_RING_SIZE)
        return NULL;
    for (uint64_t size = affordable_ring_size(process); size >= TBUS_MIN_RING_SIZE; size /= 2) {
        uint64_t end = process->rings_end + sizeof(struct tbus_ring) + size;
        if (end > process->size || !reserve(process->region, process->rings_end, end))
            continue;
        struct tbus_ring *ring = (void *)((uint8_t *)process->region + process->rings_end);
        ring->capacity = *capacity = size / sizeof(struct tbus_record);
        process->rings_end = end;
        process->spent += size;
        /* Release: the partner is the acquire in view_next_ring(). */
        atomic_store_explicit(&process->region->ring_count, ++process->lane_count,
                              memory_order_release);
        return ring;
    }
    return NULL;
}

static int plan_sizes(struct tbus_presence *process)
{
    uint64_t budget = tbus_program.config.budget;
    if (!budget)
        budget = 2 * wanted_ring_size() > DEFAULT_BUDGET ? 2 * wanted_ring_size() : DEFAULT_BUDGET;
    budget = smaller(budget, TBUS_MAX_BUDGET);
    process->budget = budget > TBUS_MIN_RING_SIZE ? budget : TBUS_MIN_RING_SIZE;

    /* Under a limit on address space, take little of what the program may need. */
    struct rlimit space = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_AS, &space);
    uint64_t size =
        TBUS_MAX_TABLE_SIZE + process->budget + TBUS_MAX_RINGS * sizeof(struct tbus_ring);
    size = smaller(size, smaller(space.rlim_cur / 16, tbus_file_size_limit()));
    process->size = size - size % LARGEST_PAGE;
    if (process->size < MIN_REGION)
        return -EFBIG;

    /* Rings start on a page of their own. */
    uint64_t rings = smaller(process->size / 2, TBUS_MAX_TABLE_SIZE);
    process->rings_end = rings - rings % LARGEST_PAGE;
    process->table_size = process->rings_end - TBUS_TABLE_OFFSET;
    process->budget = smaller(process->budget, process->size - process->rings_end);
    return 0;
}

/* A region must be readable by whoever may run the bus's writerd, and by nobody else. */
static bool share_with_bus(int fd, const struct tbus_bus *bus)
{
    if (bus->shared && fchown(fd, (uid_t)-1, bus->group) == 0)
        return fchmod(fd, 0660) == 0;
    return geteuid() == bus->owner && fchmod(fd, 0600) == 0;
}

/*
 * Makes the file and takes the lock that shows this process to be alive. A mapping that children
 * do not inherit keeps the lock once the descriptor is closed. Returns -EAGAIN if someone took
 * the file for a dead one before it was locked.
 */
static int create_locked(const char *name, uint64_t size, void **anchor)
{
    int fd = shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
    if (fd < 0)
        return -errno;
    struct stat file;
    int error = 0;
    if (!tbus_lock(fd, TBUS_LOCK_OWNER, F_WRLCK) || fstat(fd, &file) != 0 || file.st_nlink == 0)
        error = -EAGAIN;
    else if (file.st_dev != tbus_program.config.bus.device)
        error = -EXDEV; /* a chroot or a mount has brought a /dev/shm that writerd never sees */
    else if (!share_with_bus(fd, &tbus_program.config.bus))
        error = -EACCES;
    else if (ftruncate(fd, (off_t)size) != 0 ||
             (*anchor = mmap(NULL, 1, PROT_NONE, MAP_SHARED, fd, 0)) == MAP_FAILED ||
             madvise(*anchor, 1, MADV_DONTFORK) != 0)
        error = -errno;
    close(fd);
    return error;
}

static int map_region(struct tbus_presence *process, const char *name)
{
    int fd = shm_open(name, O_RDWR, 0);
    if (fd < 0)
        return errno == ENOENT ? -EAGAIN : -errno;
    tbus_lock(fd, TBUS_LOCK_MAPPED, F_RDLCK);
    process->region = mmap(NULL, process->size, PROT_NONE, MAP_SHARED, fd, 0);
    close(fd);
    if (process->region == MAP_FAILED)
        return -ENOMEM;
    /* A core dump would read the holes, and so allocate them. */
    madvise(process->region, process->size, MADV_DONTDUMP);
    if (reserve(process->region, 0, TBUS_TABLE_OFFSET + MIN_TABLE)) {
        atomic_store(&process->table_reserved, MIN_TABLE);
        return 0;
    }
    munmap(process->region, process->size);
    return -ENOSPC;
}

static int open_region(struct tbus_presence *process)
{
    int error = -EAGAIN;
    for (int attempt = 0; error == -EAGAIN && attempt < NAME_ATTEMPTS; attempt++) {
        struct tbus_shm_name name = tbus_region_name(&tbus_program.config.bus, tbus_random_id());
        void *anchor = MAP_FAILED;
        error = create_locked(name.text, process->size, &anchor);
        if (!error)
            error = map_region(process, name.text);
        if (error)
            shm_unlink(name.text);
        if (error && anchor != MAP_FAILED)
            munmap(anchor, 1);
    }
    return error;
}

/* Inherited sites point at an ancestor's gates. Zero pages in their place send them all to us. */
static void forget_ancestor(void)
{
    uint8_t *start = tbus_program.mapped.start;
    uint64_t table_end = tbus_program.mapped.table_end;
    /* First, or a child that another thread forks now would unmap these addresses once more. */
    __atomic_store_n(&tbus_program.mapped.start, NULL, __ATOMIC_SEQ_CST);
    if (mmap(start, table_end, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == start)
        munmap(start + table_end, tbus_program.mapped.size - table_end);
}

static void describe_process(struct tbus_presence *process, bool forked)
{
    struct tbus_identity *identity = atomic_load(&tbus_identity_link);
    atomic_compare_exchange_strong(&identity->process, &(uint64_t){0}, tbus_random_id());
    struct stat pid_namespace = {0};
    stat("/proc/self/ns/pid", &pid_namespace);

    struct tbus_region *region = process->region;
    region->process = atomic_load(&identity->process);
    region->pid_namespace = pid_namespace.st_ino;
    process->pid = process->pid ? process->pid : getpid();
    region->pid = (uint32_t)process->pid;
    region->flags =
        (tbus_program.monotonic ? TBUS_REGION_MONOTONIC : 0) | (forked ? TBUS_REGION_FORKED : 0);
    region->table_size = process->table_size;
    region->opened = tbus_program.opened = tbus_clock_sample();
    region->time_offset = tbus_program.monotonic ? tbus_time_namespace_offset() : 0;
    memcpy(region->name, tbus_program.config.name, sizeof region->name);
}

int tbus_region_create(struct tbus_presence *process)
{
    tbus_sweep_leftovers(&tbus_program.config.bus);
    int error = plan_sizes(process);
    if (!error)
        error = open_region(process);
    atomic_store(&process->error, error);
    if (error)
        return error;

    bool forked = tbus_program.mapped.start != NULL;
    if (forked)
        forget_ancestor();
    tbus_program.mapped.size = process->size;
    tbus_program.mapped.table_end = process->rings_end;
    __atomic_store_n(&tbus_program.mapped.start, (uint8_t *)process->region, __ATOMIC_SEQ_CST);
    describe_process(process, forked);
    tbus_region_grow_table(process);

    /* Release: the partners are the acquires in view_open() and tbus_table(). */
    atomic_store_explicit(&process->region->magic, TBUS_REGION_MAGIC, memory_order_release);
    atomic_store_explicit(&process->table, (uint8_t *)process->region + TBUS_TABLE_OFFSET,
                          memory_order_release);
    tbus_repeat_code_names();
    atomic_fetch_add(&tbus_program.config.bus.control->regions_made, 1);
    tbus_ring_doorbell(tbus_program.config.bus.control);
    return 0;
}

int tbus_process_attach(void)
{
    struct tbus_presence *process = tbus_process();
    if (!tbus_table() && !atomic_load(&process->error)) {
        struct tbus_setup setup;
        tbus_setup_begin(&setup, &process->setup);
        if (!tbus_table() && !atomic_load(&process->error))
            tbus_region_create(process);
        tbus_setup_end(&setup);
    }
    return atomic_load(&process->error);
}
