#include "tools/export/folded_stacks.h"

#include <xxhash.h>

#include "tools/stack_text.h"

static struct flame *child_named(struct flame *parent, const char *name)
{
    uint64_t key = XXH3_64bits(name, strlen(name));
    if (!map_get(&parent->children, key, 0))
        flame_adopt(parent, flame_new(name, key, 0));
    return map_get(&parent->children, key, 0);
}

void fold_stack(struct flame *root, struct input *input, const struct tbus_event *event)
{
    const struct stack *stack = input_stack(input, event);
    size_t count = stack->frames.count < FLAME_MAX_HEIGHT ? stack->frames.count : FLAME_MAX_HEIGHT;
    struct flame *flame = child_named(root, event->thread->process->name);
    if (stack->cut || count < stack->frames.count)
        flame = child_named(flame, STACK_CUT_FRAME);
    while (count-- > 0)
        flame = child_named(flame, stack->frames.items[count].function);
    flame->weight++;
}

void export_folded_stacks(struct input *input, struct output *out)
{
    struct flame *root = flame_new("", 0, 0);
    for (const struct tbus_event *event; (event = input_next(input));)
        if (event->kind == TBUS_KIND_STACK)
            fold_stack(root, input, event);
    if (root->children.count == 0)
        say("no stack to fold; they come from TBUS_STACK and tbus_request_stack()");
    flame_write(root, out);
}
