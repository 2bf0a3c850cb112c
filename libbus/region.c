/*
 * Makes this process's region and grows it. The file is sized once, sparsely. Its two growing
 * parts, the table and the heap, are mapped only as far as they may soon be used, and backed with
 * memory before they are touched. Growing them needs no descriptor, name or privilege.
 */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "libbus/heap.h"
#include "shm/leftovers.h"

enum {
    DEFAULT_BUDGET = 256 << 20,
    TABLE_SPARE = 256 << 10,      /* for the sites of plugins that are loaded later */
    CHILD_TABLE_SPARE = 64 << 10, /* most children load none, and there may be hundreds */
    MIN_TABLE = 16 << 10,
    MAX_STATIC_TABLE_NEED = 16 << 20,
    MIN_REGION = TBUS_TABLE_OFFSET + 4 * TBUS_MIN_RING_SIZE,
    HUGE_PAGE = 2 << 20,
    NAME_ATTEMPTS = 8,
};

void tbus_region_grow_table(struct tbus_presence *process)
{
    uint64_t reserved = atomic_load(&process->table_reserved);
    uint64_t used = tbus_program.mapped.table_used = atomic_load(&process->table_used);
    uint64_t need = MIN(atomic_load(&tbus_program.static_table_need), process->most_static_table) +
                    atomic_load(&tbus_program.dynamic_table_need);
    need = MAX(need, used);
    uint64_t spare = process->region->flags & TBUS_REGION_FORKED ? CHILD_TABLE_SPARE : TABLE_SPARE;
    if (reserved >= MIN(need + spare / 2, process->table_size))
        return;

    uint64_t step = MIN(need + spare, process->table_size) - reserved;
    int64_t room =
        tbus_memory_room(tbus_own_bus(), &tbus_program.cgroup, TBUS_FOR_JOINING, 4 * step) / 4;
    if (room < (int64_t)MIN(step, MIN_TABLE))
        return;
    uint64_t from = TBUS_TABLE_OFFSET + reserved, to = from + (uint64_t)room;
    uint64_t mapped = roundup(to, TBUS_LARGEST_PAGE);
    if (mapped > process->table_mapped) {
        if (!tbus_extend_mapping(process, 0, process->table_mapped, mapped))
            return;
        process->table_mapped = mapped;
        if (tbus_program.mapped.start == (uint8_t *)process->region)
            tbus_program.mapped.table_end = mapped;
    }
    if (tbus_populate(process->region, from, to))
        atomic_store(&process->table_reserved, (uint32_t)(to - TBUS_TABLE_OFFSET));
}

static int plan_sizes(struct tbus_presence *process)
{
    uint64_t budget = tbus_program.config.budget, two_rings = 2 * tbus_chosen_ring_size();
    if (!budget)
        budget = MAX(two_rings, DEFAULT_BUDGET);
    process->budget = MAX(MIN(budget, TBUS_MAX_BUDGET), TBUS_MIN_RING_SIZE);

    uint64_t size =
        TBUS_MAX_TABLE_SIZE + process->budget + TBUS_MAX_RINGS * (uint64_t)TBUS_HEAP_UNIT;
    uint64_t fair = tbus_address_space_share(), largest_file = tbus_file_size_limit();
    size = MIN(size, MIN(fair, largest_file));
    process->size = size - size % TBUS_LARGEST_PAGE;
    if (process->size < MIN_REGION)
        return -EFBIG;

    uint64_t heap = MIN(process->size / 2, TBUS_MAX_TABLE_SIZE);
    process->table_size = heap - heap % TBUS_LARGEST_PAGE - TBUS_TABLE_OFFSET;
    process->budget = MIN(process->budget, process->size - tbus_heap_start(process));
    return 0;
}

/* A region must be readable by whoever may run the bus's writerd, and by nobody else. */
static bool share_with_bus(int fd)
{
    if (tbus_own_bus()->shared && fchown(fd, (uid_t)-1, tbus_own_bus()->group) == 0)
        return fchmod(fd, 0660) == 0;
    return geteuid() == tbus_own_bus()->owner && fchmod(fd, 0600) == 0;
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
    else if (file.st_dev != tbus_own_bus()->device)
        error = -EXDEV; /* a chroot or a mount has brought a /dev/shm that writerd never sees */
    else if (!share_with_bus(fd))
        error = -EACCES;
    else if (ftruncate(fd, (off_t)size) != 0 ||
             (*anchor = mmap(NULL, 1, PROT_NONE, MAP_SHARED, fd, 0)) == MAP_FAILED ||
             madvise(*anchor, 1, MADV_DONTFORK) != 0)
        error = -errno;
    close(fd);
    return error;
}

/*
 * An address far below where the kernel places mappings. Nothing else is likely to be mapped near
 * it, so the region can grow there without holding the address space in the meantime.
 */
static void *remote_address(const void *mapping)
{
    uintptr_t near = (uintptr_t)mapping;
    uintptr_t far = near - near / 16 - tbus_random_id() % (near / 32);
    return (void *)(far - far % HUGE_PAGE);
}

/* Leaves a first piece of the table and of the heap writable. */
static bool open_mapping(struct tbus_presence *process)
{
    uint8_t *table = (uint8_t *)process->region, *heap = table + tbus_heap_start(process);
    uint64_t heap_size = process->size - tbus_heap_start(process);
    /* A core dump would read the holes, and so allocate them. */
    madvise(table, process->size, MADV_DONTDUMP);
    /* A child only tests the table's gates, and may be short of address space. */
    madvise(heap, heap_size, MADV_DONTFORK);
    if (mprotect(table, TBUS_LARGEST_PAGE, PROT_READ | PROT_WRITE) != 0 ||
        mprotect(heap, TBUS_LARGEST_PAGE, PROT_READ | PROT_WRITE) != 0 ||
        !tbus_populate(table, 0, TBUS_TABLE_OFFSET + MIN_TABLE))
        return false;
    if (process->grows_in_place) {
        munmap(table + TBUS_LARGEST_PAGE, tbus_heap_start(process) - TBUS_LARGEST_PAGE);
        munmap(heap + TBUS_LARGEST_PAGE, heap_size - TBUS_LARGEST_PAGE);
    }
    process->table_mapped = TBUS_LARGEST_PAGE;
    atomic_store(&process->table_reserved, MIN_TABLE);
    atomic_store(&process->heap_mapped, tbus_heap_start(process) + TBUS_LARGEST_PAGE);
    process->region->heap = (struct tbus_heap){tbus_heap_start(process), tbus_heap_start(process),
                                               tbus_heap_start(process) + TBUS_LARGEST_PAGE};
    return true;
}

static int map_region(struct tbus_presence *process, const char *name)
{
    int fd = shm_open(name, O_RDWR, 0);
    if (fd < 0)
        return errno == ENOENT ? -EAGAIN : -errno;
    tbus_lock(fd, TBUS_LOCK_MAPPED, F_RDLCK);
    void *remote = remote_address(process);
    process->region = mmap(remote, process->size, PROT_NONE, MAP_SHARED, fd, 0);
    close(fd);
    if (process->region == MAP_FAILED)
        return -ENOMEM;
    process->grows_in_place = process->region == remote;
    if (open_mapping(process))
        return 0;
    munmap(process->region, process->size);
    return -ENOSPC;
}

static int open_region(struct tbus_presence *process)
{
    int error = -EAGAIN;
    for (int attempt = 0; error == -EAGAIN && attempt < NAME_ATTEMPTS; attempt++) {
        struct tbus_shm_name name = tbus_region_name(tbus_own_bus(), tbus_random_id());
        process->anchor = MAP_FAILED;
        error = create_locked(name.text, process->size, &process->anchor);
        if (!error)
            error = map_region(process, name.text);
        if (error)
            shm_unlink(name.text);
        if (error && process->anchor != MAP_FAILED)
            munmap(process->anchor, 1);
    }
    return error;
}

/* Inherited sites point at an ancestor's gates. Zero pages in their place send them all to us. */
static void forget_ancestor(void)
{
    uint8_t *start = tbus_program.mapped.start;
    __atomic_store_n(&tbus_program.mapped.start, NULL, __ATOMIC_SEQ_CST);
    (void)!mmap(start, tbus_program.mapped.table_end, PROT_READ,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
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

static int prepare(struct tbus_presence *process)
{
    if (atomic_load(&tbus_own_bus()->control->dissolved))
        return -ENOTCONN;
    if (!tbus_program.mapped.start) /* a child is in its parent's */
        tbus_cgroup_find(&tbus_program.cgroup);
    tbus_sweep_leftovers(tbus_own_bus(), &tbus_program.cgroup);
    return tbus_has_room(TBUS_FOR_JOINING, TBUS_TABLE_OFFSET + MIN_TABLE) ? plan_sizes(process)
                                                                          : -ENOSPC;
}

/* Room for every site of a large program would be too much for each of its many workers. */
static uint64_t most_static_table(bool forked)
{
    uint64_t all = MIN(atomic_load(&tbus_program.static_table_need), MAX_STATIC_TABLE_NEED);
    uint64_t likely = tbus_program.mapped.table_used + TABLE_SPARE / 2;
    return forked && all > likely && !tbus_has_room(TBUS_FOR_IDLE, all) ? likely
                                                                        : MAX_STATIC_TABLE_NEED;
}

int tbus_region_create(struct tbus_presence *process)
{
    int error = prepare(process);
    if (!error)
        error = open_region(process);
    atomic_store(&process->error, error);
    if (error)
        return error;

    bool forked = tbus_program.mapped.start != NULL;
    if (forked)
        forget_ancestor();
    process->most_static_table = most_static_table(forked);
    tbus_program.mapped.table_end = process->table_mapped;
    __atomic_store_n(&tbus_program.mapped.start, (uint8_t *)process->region, __ATOMIC_SEQ_CST);
    describe_process(process, forked);
    tbus_region_grow_table(process);

    /* Release: the partners are the acquires in view_open() and tbus_table(). */
    atomic_store_explicit(&process->region->magic, TBUS_REGION_MAGIC, memory_order_release);
    atomic_store_explicit(&process->table, (uint8_t *)process->region + TBUS_TABLE_OFFSET,
                          memory_order_release);
    tbus_repeat_code_names();
    atomic_fetch_add(&tbus_own_bus()->control->regions_made, 1);
    return 0;
}

void tbus_region_unmap(const struct tbus_presence *process)
{
    uint8_t *start = (uint8_t *)process->region;
    munmap(start, process->grows_in_place ? process->table_mapped : process->size);
    if (process->grows_in_place)
        munmap(start + tbus_heap_start(process), process->heap_mapped - tbus_heap_start(process));
    munmap(process->anchor, 1);
}

/* Asks this presence, and not the latest: libbus may have been opened again meanwhile. */
static bool lacks_region(struct tbus_presence *process)
{
    return !atomic_load(&process->table) && !atomic_load(&process->error);
}

int tbus_process_attach(void)
{
    struct tbus_presence *process = tbus_process();
    if (lacks_region(process)) {
        struct tbus_setup setup;
        tbus_setup_begin(&setup, &process->setup);
        if (lacks_region(process))
            tbus_region_create(process);
        tbus_setup_end(&setup);
    }
    return atomic_load(&process->error);
}
