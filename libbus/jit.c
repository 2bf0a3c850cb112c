/* Names for generated code. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/code.h"
#include "libbus/state.h"

/* A forked child inherits the code but not the table, so the program keeps every name. */
struct code_name {
    struct code_name *next;
    struct tbus_code_name_annotation range; /* with a bare address */
    char name[];
};

static struct code_name *_Atomic names;

static bool annotate(const struct code_name *named)
{
    struct tbus_code_name_annotation range = named->range;
    range.start = tbus_function_id((const void *)(uintptr_t)range.start);
    struct tbus_entry *entry =
        tbus_table_claim(tbus_mix((uintptr_t)named), sizeof range + strlen(named->name) + 1);
    if (entry) {
        stpcpy(mempcpy(entry->payload, &range, sizeof range), named->name);
        tbus_table_publish(entry, TBUS_ANNOTATION_CODE_NAME);
    }
    return entry;
}

void tbus_repeat_code_names(void)
{
    for (const struct code_name *named = atomic_load(&names); named; named = named->next)
        annotate(named);
}

int tbus_name_code(const void *start, size_t size, const char *name)
{
    if (size == 0 || (uintptr_t)start + size < size)
        return -EINVAL;
    int error = atomic_load(&tbus_program.opens) ? tbus_process_attach() : -ENOTCONN;
    if (error)
        return error;
    size_t length = name ? strnlen(name, TBUS_MAX_CODE_NAME) : 0;
    struct code_name *named = calloc(1, sizeof *named + length + 1);
    if (!named)
        return -ENOMEM;
    named->range = (struct tbus_code_name_annotation){(uintptr_t)start, size, tbus_now()};
    if (name)
        memcpy(named->name, name, length);

    tbus_table_reserve(sizeof named->range + length + 1);
    if (!annotate(named)) {
        free(named);
        return -ENOSPC;
    }
    named->next = atomic_load(&names);
    while (!atomic_compare_exchange_weak(&names, &named->next, named))
        continue;
    return 0;
}
