/* Sites whose names are known only at run time. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "libbus/state.h"

struct dynamic_site {
    struct tbus_site site;
    struct dynamic_site *next;
    uint64_t hash;
    struct tbus_field fields[]; /* and after them the names */
};

enum {
    BUCKETS = 1 << 17
};

/* Lock-free lists, so that a fork at any moment leaves them usable. */
static struct dynamic_site *_Atomic buckets[BUCKETS];

static const char *copy_name(char **space, const char *name)
{
    char *copy = *space;
    *space = (char *)mempcpy(copy, name, strnlen(name, TBUS_MAX_NAME)) + 1;
    return copy;
}

static struct dynamic_site *copy_site(const struct tbus_site *wanted, uint64_t hash)
{
    size_t fields_size = wanted->field_count * sizeof(struct tbus_field);
    struct dynamic_site *made =
        calloc(1, sizeof *made + fields_size + tbus_site_payload_size(wanted));
    if (!made)
        return NULL;
    char *space = (char *)made->fields + fields_size;
    made->hash = hash;
    made->site = *wanted;
    made->site.name = copy_name(&space, wanted->name);
    made->site.fields = made->fields;
    for (size_t i = 0; i < wanted->field_count; i++)
        made->fields[i] =
            (struct tbus_field){copy_name(&space, wanted->fields[i].name), wanted->fields[i].type};
    return made;
}

void tbus_table_reserve(size_t payload_size)
{
    atomic_fetch_add(&tbus_program.dynamic_table_need,
                     sizeof(struct tbus_entry) + payload_size + TBUS_ENTRY_UNIT);
    struct tbus_presence *process = tbus_ready_process();
    if (!process || tbus_self.in_setup)
        return;
    struct tbus_setup setup;
    tbus_setup_begin(&setup, &process->setup);
    tbus_region_grow_table(process);
    tbus_setup_end(&setup);
}

struct tbus_site *tbus_site_new(enum tbus_kind kind, const char *name,
                                const struct tbus_field *fields, size_t field_count)
{
    if (!name || !tbus_kind_traits(kind)->from_program || field_count > TBUS_MAX_WORDS ||
        (field_count && !fields) || !tbus_fields_suit(kind, fields, (uint32_t)field_count)) {
        errno = EINVAL;
        return NULL;
    }
    const struct tbus_site wanted = {&tbus_program.closed_gate, name, "", fields, 0, (uint16_t)kind,
                                     (uint16_t)field_count};
    uint64_t hash = tbus_site_hash(&wanted);
    struct dynamic_site *_Atomic *bucket = &buckets[hash % BUCKETS];
    struct dynamic_site *first = atomic_load(bucket), *made = NULL;
    do {
        for (struct dynamic_site *known = first; known; known = known->next) {
            if (known->hash == hash) {
                free(made);
                return &known->site;
            }
        }
        if (!made && !(made = copy_site(&wanted, hash)))
            return NULL;
        made->next = first;
    } while (!atomic_compare_exchange_strong(bucket, &first, made));
    tbus_table_reserve(tbus_site_payload_size(&made->site));
    return &made->site;
}
