#include "tools/export/folded_stacks.h"

#include "tools/stack_text.h"

struct flame *flame_descend(struct flame *base, const struct stack *stack)
{
    size_t count = stack->frames.count < FLAME_MAX_HEIGHT ? stack->frames.count : FLAME_MAX_HEIGHT;
    struct flame *flame = base;
    if (stack->cut || count < stack->frames.count)
        flame = flame_child(flame, STACK_CUT_FRAME);
    while (count-- > 0)
        flame = flame_child(flame, stack->frames.items[count].function);
    return flame;
}

void fold_stack(struct flame *root, struct input *input, const struct tbus_event *event)
{
    flame_descend(flame_child(root, event->thread->process->name), input_stack(input, event))
        ->weight++;
}

void export_folded_stacks(struct input *input, struct output *out)
{
    struct flame *root = flame_new("", 0, 0);
    struct loss_summary losses = {0};
    for (const struct tbus_event *event; (event = input_next(input));) {
        if (event->kind == TBUS_KIND_STACK)
            fold_stack(root, input, event);
        else if (event->kind == TBUS_KIND_LOST)
            loss_summary_add(&losses, event);
    }
    say_losses(&losses, tbus_reader_totals(input_reader(input))->clock, "stacks may be among them");
    if (root->children.count == 0)
        say("no stack to fold; they come from TBUS_STACK and tbus_request_stack()");
    flame_write(root, out);
}
