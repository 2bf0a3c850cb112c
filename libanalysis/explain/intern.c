#include "libanalysis/explain/intern.h"

#include <xxhash.h>

const void *intern_bytes(struct intern_pool *pool, const void *bytes, size_t size)
{
    XXH128_hash_t hash = XXH3_128bits(bytes, size);
    void *copy = map_get(&pool->values, hash.low64, hash.high64);
    if (!copy) {
        copy = xcalloc(1, size + 1);
        if (size > 0)
            memcpy(copy, bytes, size);
        map_put(&pool->values, hash.low64, hash.high64, copy);
    }
    return copy;
}

const char *intern_text(struct intern_pool *pool, const char *text)
{
    return text && *text ? intern_bytes(pool, text, strlen(text)) : NULL;
}

static const char *intern_name(struct intern_pool *pool, const char *name)
{
    return intern_bytes(pool, name, strlen(name));
}

const struct thread_ref *intern_thread(struct intern_pool *pool, const struct tbus_thread *thread)
{
    struct thread_ref ref = {
        .process = thread->process->id,
        .process_name = intern_name(pool, thread->process->name),
        .thread_name = intern_name(pool, thread->name),
        .host = intern_name(pool, thread->process->host),
        .number = thread->number,
        .pid = thread->process->pid,
        .tid = thread->tid,
    };
    return intern_bytes(pool, &ref, sizeof ref);
}

const struct call_stack *intern_stack(struct intern_pool *pool, const struct stack *stack,
                                      bool with_lines)
{
    if (!stack || stack->frames.count == 0)
        return NULL;
    const struct code_frame *frames = stack->frames.items;
    const struct code_frame *own = stack_user_frame(stack), *entry = stack_library_entry(stack);
    size_t size = sizeof(struct call_stack) + stack->frames.count * sizeof(struct call_frame);
    struct call_stack *copy = xcalloc(1, size);
    copy->count = (uint32_t)stack->frames.count;
    copy->own = own ? (uint32_t)(own - frames) : copy->count;
    copy->library_entry = entry && entry->named ? intern_text(pool, entry->function) : NULL;
    for (size_t i = 0; i < copy->count; i++) {
        copy->frames[i].function = intern_name(pool, frames[i].function);
        copy->frames[i].file = with_lines ? intern_text(pool, frames[i].file) : NULL;
        copy->frames[i].line = with_lines ? frames[i].line : 0;
        struct stack rest = {.frames = {.items = stack->frames.items + i, .count = 1}};
        copy->frames[i].in_library = !frames[i].named || !stack_user_frame(&rest);
    }
    /* A static function of a stripped program has no name, but one that called it may. */
    for (uint32_t i = copy->own; i < copy->count; i++) {
        if (!copy->frames[i].in_library) {
            copy->own = i;
            break;
        }
    }
    const struct call_stack *interned = intern_bytes(pool, copy, size);
    free(copy);
    return interned;
}

void intern_pool_free(struct intern_pool *pool)
{
    map_for_each (entry, &pool->values)
        free(entry->value);
    map_free(&pool->values);
    for (size_t i = 0; i < pool->inputs.count; i++)
        input_free(pool->inputs.items[i]);
    free(pool->inputs.items);
}
