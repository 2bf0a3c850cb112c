/* The public calls about code: ids for its addresses, and names for what a JIT has generated. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "libbus/modules.h"
#include "libbus/state.h"

uint64_t tbus_function_id(const void *code)
{
    if (__builtin_expect(!tbus_ready_process(), 0) && atomic_load(&tbus_program.opens) > 0 &&
        !tbus_self.in_setup)
        tbus_process_attach();
    return tbus_code_id((uintptr_t)code);
}

int tbus_name_code(const void *start, size_t size, const char *name)
{
    if (size == 0 || (uintptr_t)start + size < size)
        return -EINVAL;
    if (tbus_self.in_setup)
        return -EDEADLK;
    int error = atomic_load(&tbus_program.opens) ? tbus_process_attach() : -ENOTCONN;
    if (error)
        return error;
    size_t length = name ? strnlen(name, TBUS_MAX_CODE_NAME) : 0;
    struct tbus_code_name *named = calloc(1, sizeof *named + length + 1);
    if (!named)
        return -ENOMEM;
    named->range = (struct tbus_code_name_annotation){(uintptr_t)start, size, tbus_now()};
    if (name)
        memcpy(named->name, name, length);

    tbus_table_reserve(sizeof named->range + length + 1);
    if (tbus_add_code_name(named))
        return 0;
    free(named);
    return -ENOSPC;
}
