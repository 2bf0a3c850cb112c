#include "libanalysis/explain/intern.h"

#include <xxhash.h>

#include "common/buffer.h"

enum {
    LONGEST_WITH_ARGUMENTS = 80
};

const void *intern_bytes(struct intern_pool *pool, const void *bytes, size_t size)
{
    XXH128_hash_t hash = XXH3_128bits(bytes, size);
    pthread_mutex_lock(&pool->lock);
    void *copy = map_get(&pool->values, hash.low64, hash.high64);
    if (!copy) {
        copy =
            pool->parent ? (void *)intern_bytes(pool->parent, bytes, size) : xcalloc(1, size + 1);
        if (size > 0 && !pool->parent)
            memcpy(copy, bytes, size);
        map_put(&pool->values, hash.low64, hash.high64, copy);
    }
    pthread_mutex_unlock(&pool->lock);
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

/* The length of a C++ function's name without its parameters. */
static size_t size_without_parameters(const char *name)
{
    const char *at = strrchr(name, ')');
    if (!at || at[1 + strspn(at + 1, " constvlaie&")] || strcmp(name, "operator()") == 0)
        return strlen(name);
    for (int depth = 0; at > name; at--) {
        depth += (*at == ')') - (*at == '(');
        if (depth == 0)
            return (size_t)(at - name);
    }
    return strlen(name);
}

/* Parameters, and a template's arguments if they are long, would fill the sentence. */
static const char *intern_function(struct intern_pool *pool, const char *name)
{
    size_t size = size_without_parameters(name);
    if (size <= LONGEST_WITH_ARGUMENTS || name[0] == '<')
        return intern_bytes(pool, name, size);
    struct buffer brief = {0};
    int depth = 0;
    for (size_t i = 0; i < size && depth >= 0; i++) {
        depth -= name[i] == '>';
        if (depth == 0)
            buffer_append(&brief, &name[i], 1);
        if (name[i] == '<' && depth++ == 0)
            buffer_append(&brief, "...", 3);
    }
    const char *interned =
        depth == 0 ? intern_bytes(pool, brief.data, brief.size) : intern_bytes(pool, name, size);
    buffer_free(&brief);
    return interned;
}

static bool same_module(const struct code_frame *a, const struct code_frame *b)
{
    return a->module && b->module ? strcmp(a->module, b->module) == 0 : a->module == b->module;
}

/* The outermost name beneath `own` that is in neither its module nor libc, which is innermost. */
static const char *intern_library(struct intern_pool *pool, const struct code_frame *innermost,
                                  const struct code_frame *own)
{
    for (const struct code_frame *frame = own; frame > innermost; frame--)
        if (frame->named && !same_module(frame, own) && !same_module(frame, innermost))
            return intern_function(pool, frame->function);
    return NULL;
}

const struct call_stack *intern_stack(struct intern_pool *pool, const struct stack *stack,
                                      bool is_sample)
{
    if (!stack || stack->frames.count == 0)
        return NULL;
    struct code_frame *frames = stack->frames.items;
    const struct code_frame *innermost_own = stack_user_frame(stack);
    struct call_stack *copy = xcalloc(1, sizeof *copy + stack->frames.count * sizeof *copy->frames);
    for (struct code_frame *frame = frames; frame < frames + stack->frames.count; frame++) {
        struct stack alone = {.frames = {.items = frame, .count = 1}};
        bool is_own = innermost_own && frame >= innermost_own && stack_user_frame(&alone);
        if (is_sample && !is_own && innermost_own && copy->count > 0 &&
            !copy->frames[copy->count - 1].is_own)
            copy->count--;
        copy->frames[copy->count++] = (struct call_frame){
            .function = intern_function(pool, frame->function),
            .file = is_sample ? NULL : intern_text(pool, frame->file),
            .module = frame->named ? NULL : intern_text(pool, frame->module),
            .line = is_sample ? 0 : frame->line,
            .named = frame->named,
            .is_own = is_own,
            .inlined = frame->inlined,
        };
    }
    /* A static function of a stripped program has no name, but one that called it may. */
    copy->own = copy->count;
    for (uint32_t i = copy->count; i-- > 0;)
        if (copy->frames[i].is_own &&
            (copy->frames[i].named || copy->own == copy->count || !copy->frames[copy->own].named))
            copy->own = i;
    if (!is_sample && copy->own < copy->count)
        copy->library = intern_library(pool, frames, &frames[copy->own]);
    const struct call_stack *interned =
        intern_bytes(pool, copy, sizeof *copy + copy->count * sizeof *copy->frames);
    free(copy);
    return interned;
}

const char *library_callee(const struct call_stack *stack, const char *function)
{
    for (uint32_t i = 0; stack && i < stack->count; i++) {
        if (stack->frames[i].function != function)
            continue;
        const struct call_frame *callee = i > 0 ? &stack->frames[i - 1] : NULL;
        return callee && callee->named && !callee->is_own ? callee->function : NULL;
    }
    return NULL;
}

void intern_pool_free(struct intern_pool *pool)
{
    if (pool->parent) {
        for (size_t i = 0; i < pool->inputs.count; i++)
            *array_push(&pool->parent->inputs) = pool->inputs.items[i];
    } else {
        map_for_each (entry, &pool->values)
            free(entry->value);
        for (size_t i = 0; i < pool->inputs.count; i++)
            input_free(pool->inputs.items[i]);
    }
    map_free(&pool->values);
    free(pool->inputs.items);
}
