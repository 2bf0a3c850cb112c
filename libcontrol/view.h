/* Another process's region, seen from outside. Nothing in it is trusted. */
#ifndef LIBCONTROL_VIEW_H
#define LIBCONTROL_VIEW_H

#include "libsegment/format.h"
#include "shm/shm.h"
#include "shm/survey.h"

enum view_state {
    VIEW_GOOD,
    VIEW_ABSENT,        /* gone, or not ours to open */
    VIEW_FAILED,        /* see errno; it may work later */
    VIEW_BLANK,         /* not ready yet, or never will be; only `fd` is set */
    VIEW_WRECKED,       /* only `fd` is set */
    VIEW_OTHER_VERSION, /* of the layout; only `fd` is set */
};

struct view {
    uint64_t id;
    int fd;
    struct tbus_region *shared;
    uint64_t size;
    struct tbus_region header; /* a checked copy of what never changes */
    uint32_t rings_seen;
    struct tbus_ring_map last_ring;
    uint64_t last_ring_offset;
};

/* After this, reading a truncated object gives zeros instead of SIGBUS. */
void view_survive_truncation(void);

/* Raises the limit on descriptors, of which each view takes one, and returns it. */
size_t view_raise_file_limit(void);

/* Call view_close() whatever the result. */
enum view_state view_open(struct view *view, const struct tbus_bus *bus, uint64_t id);
void view_close(struct view *view);

/* Whose it is. The name points into the view. */
struct source view_source(const struct view *view);

bool view_is_alive(const struct view *view);

/* False if the program has truncated the region or overwritten its header. */
bool view_is_sound(const struct view *view);

static inline bool view_has_new_ring(const struct view *view)
{
    /* Acquire: the partner is the release in make_ring(). */
    return atomic_load_explicit(&view->shared->ring_count, memory_order_acquire) > view->rings_seen;
}

/* The ring that view_has_new_ring() announced, or NULL if the region is wrecked. */
const struct tbus_ring_map *view_next_ring(struct view *view);

static inline uint64_t view_heap_start(const struct view *view)
{
    return TBUS_TABLE_OFFSET + view->header.table_size;
}

/* A private copy of a table entry. */
struct entry_copy {
    uint32_t id;
    uint32_t type; /* 0 if its writer has not finished it */
    uint32_t size;
    uint8_t payload[TBUS_MAX_PAYLOAD + 1];
};

/* Returns false if no entry is there. */
bool view_read_entry(const struct view *view, uint32_t id, struct entry_copy *entry);

/* Gives the id of the entry at `*offset` and moves past it, or returns false. Start at 0. */
bool view_next_entry(const struct view *view, uint64_t *offset, uint32_t *id, uint32_t *type);

/* The site's names point into `entry`. Returns false unless it is a well-formed site. */
bool entry_to_site(const struct entry_copy *entry, struct site_definition *site);

/* The gate of an entry that view_next_entry() gave. */
uint32_t view_gate(const struct view *view, uint32_t id);

void view_reset_gates(const struct view *view);

#endif
