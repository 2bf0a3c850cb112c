#include "libcontrol/view.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

static uintptr_t page_size;

static void patch_missing_page(int number, siginfo_t *fault, void *context)
{
    int saved_errno = errno;
    void *page = (void *)((uintptr_t)fault->si_addr & ~(page_size - 1));
    if (fault->si_code != BUS_ADRERR ||
        mmap(page, page_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
             0) == MAP_FAILED) {
        signal(SIGBUS, SIG_DFL);
        raise(SIGBUS);
    }
    errno = saved_errno;
}

void view_survive_truncation(void)
{
    page_size = (uintptr_t)getpagesize();
    sigaction(SIGBUS,
              &(struct sigaction){.sa_sigaction = patch_missing_page, .sa_flags = SA_SIGINFO},
              NULL);
}

size_t view_raise_file_limit(void)
{
    struct rlimit files = {1024, 1024};
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    return files.rlim_cur;
}

/*
 * Rings lie beyond the hole that follows the table, and come only after the magic. Data right at
 * the hole is the table itself, which has grown between the two calls.
 */
static bool has_rings(int fd)
{
    off_t hole = lseek(fd, 0, SEEK_HOLE);
    return hole > 0 && lseek(fd, hole, SEEK_DATA) > hole;
}

static enum view_state judge_magic(int fd)
{
    bool had_rings = has_rings(fd);
    uint64_t magic = 0;
    if (pread(fd, &magic, sizeof magic, 0) < 0)
        return VIEW_FAILED;
    if (magic == TBUS_REGION_MAGIC)
        return VIEW_GOOD;
    if (magic == TBUS_REGION_DISCARDED || (magic == 0 && !had_rings))
        return VIEW_BLANK;
    return tbus_magic_is_of_other_version(magic, TBUS_REGION_MAGIC) ? VIEW_OTHER_VERSION
                                                                    : VIEW_WRECKED;
}

static enum view_state map_view(struct view *view, uint64_t size)
{
    if (size < TBUS_TABLE_OFFSET || size > TBUS_MAX_REGION_SIZE)
        return VIEW_WRECKED;
    struct tbus_region *shared = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, view->fd, 0);
    if (shared == MAP_FAILED)
        return VIEW_FAILED;
    madvise(shared, size, MADV_DONTDUMP);
    /* Acquire: the partner is the release in tbus_region_create(). */
    bool ready = atomic_load_explicit(&shared->magic, memory_order_acquire) == TBUS_REGION_MAGIC;
    struct tbus_region *header = &view->header;
    memcpy(header, shared, offsetof(struct tbus_region, ring_count));
    header->name[sizeof header->name - 1] = '\0';
    if (!ready || header->table_size > TBUS_MAX_TABLE_SIZE - TBUS_TABLE_OFFSET ||
        header->table_size > size - TBUS_TABLE_OFFSET) {
        munmap(shared, size);
        return ready ? VIEW_WRECKED : VIEW_BLANK;
    }
    view->shared = shared;
    view->size = size;
    return VIEW_GOOD;
}

enum view_state view_open(struct view *view, const struct tbus_bus *bus, uint64_t id)
{
    *view = (struct view){.id = id, .fd = shm_open(tbus_region_name(bus, id).text, O_RDWR, 0)};
    if (view->fd < 0)
        return errno == EMFILE || errno == ENFILE || errno == ENOMEM ? VIEW_FAILED : VIEW_ABSENT;
    /* The magic first: once it is there, the size is final. */
    enum view_state state = judge_magic(view->fd);
    struct stat file;
    if (fstat(view->fd, &file) != 0 || !tbus_bus_admits(bus, &file))
        return VIEW_ABSENT;
    return state == VIEW_GOOD ? map_view(view, (uint64_t)file.st_size) : state;
}

void view_close(struct view *view)
{
    if (view->shared)
        munmap(view->shared, view->size);
    if (view->fd >= 0)
        close(view->fd);
    view->shared = NULL;
    view->fd = -1;
}

struct source view_source(const struct view *view)
{
    const struct tbus_region *header = &view->header;
    if (!view->shared)
        return (struct source){.id = view->id, .process = view->id, .name = "(unknown)"};
    return (struct source){
        .id = view->id, .process = header->process, .pid = header->pid, .name = header->name};
}

bool view_is_alive(const struct view *view)
{
    return tbus_is_locked(view->fd, TBUS_LOCK_OWNER);
}

bool view_is_sound(const struct view *view)
{
    return lseek(view->fd, 0, SEEK_END) >= (off_t)view->size &&
           atomic_load(&view->shared->magic) == TBUS_REGION_MAGIC &&
           atomic_load(&view->shared->ring_count) >= view->rings_seen;
}

const struct tbus_ring_map *view_next_ring(struct view *view)
{
    if (view->rings_seen++ > 0)
        view->last_ring_offset = tbus_ring_next(&view->last_ring, view->last_ring_offset);
    uint64_t start = view_heap_start(view);
    bool sound = view->rings_seen <= TBUS_MAX_RINGS &&
                 tbus_ring_at(&view->last_ring, (uint8_t *)view->shared + start, view->size - start,
                              view->last_ring_offset);
    return sound ? &view->last_ring : NULL;
}

static uint8_t *table_of(const struct view *view)
{
    return (uint8_t *)view->shared + TBUS_TABLE_OFFSET;
}

bool view_read_entry(const struct view *view, uint32_t id, struct entry_copy *entry)
{
    uint64_t offset = (uint64_t)id * TBUS_ENTRY_UNIT, end = offset;
    const struct tbus_entry *shared =
        tbus_next_entry(table_of(view), view->header.table_size, &end);
    if (id < TBUS_FIRST_SITE || !shared)
        return false;
    entry->id = id;
    /* Acquire: the partner is the release in tbus_table_publish(). */
    entry->type = atomic_load_explicit(&shared->type, memory_order_acquire);
    entry->size = entry->type ? __atomic_load_n(&shared->payload_size, __ATOMIC_RELAXED) : 0;
    if (entry->size > TBUS_MAX_PAYLOAD ||
        offsetof(struct tbus_entry, payload) + entry->size > end - offset)
        return false;
    memcpy(entry->payload, shared->payload, entry->size);
    entry->payload[entry->size] = '\0';
    return true;
}

bool view_next_entry(const struct view *view, uint64_t *offset, uint32_t *id, uint32_t *type)
{
    const struct tbus_entry *entry =
        tbus_next_entry(table_of(view), view->header.table_size, offset);
    if (!entry)
        return false;
    *id = (uint32_t)((const uint8_t *)entry - table_of(view)) / TBUS_ENTRY_UNIT;
    *type = atomic_load_explicit(&entry->type, memory_order_relaxed);
    return true;
}

static const char *take_name(const struct entry_copy *entry, size_t *at)
{
    if (*at >= entry->size)
        return NULL;
    const char *name = (const char *)entry->payload + *at;
    *at += strlen(name) + 1;
    return strlen(name) <= TBUS_MAX_NAME ? name : NULL;
}

bool entry_to_site(const struct entry_copy *entry, struct site_definition *site)
{
    struct tbus_site_payload fixed;
    if (entry->type != TBUS_ENTRY_SITE || entry->size < sizeof fixed)
        return false;
    memcpy(&fixed, entry->payload, sizeof fixed);
    size_t at = sizeof fixed + fixed.field_count;
    if (fixed.field_count > TBUS_MAX_WORDS || !tbus_kind_traits(fixed.kind)->from_program ||
        at > entry->size)
        return false;
    *site = (struct site_definition){
        .id = entry->id, .line = fixed.line, .kind = fixed.kind, .field_count = fixed.field_count};
    site->name = take_name(entry, &at);
    site->file = take_name(entry, &at);
    for (uint32_t i = 0; i < site->field_count; i++)
        site->fields[i] =
            (struct tbus_field){take_name(entry, &at), entry->payload[sizeof fixed + i]};
    return site->name && site->file &&
           tbus_fields_suit(site->kind, site->fields, site->field_count);
}

uint32_t view_gate(const struct view *view, uint32_t id)
{
    return atomic_load(
        &((struct tbus_entry *)(table_of(view) + (size_t)id * TBUS_ENTRY_UNIT))->gate);
}

void view_reset_gates(const struct view *view)
{
    tbus_reset_gates(table_of(view), view->header.table_size);
}
