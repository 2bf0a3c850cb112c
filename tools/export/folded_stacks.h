/* Folded stacks from stack events, each of which counts once. */
#ifndef TOOLS_EXPORT_FOLDED_STACKS_H
#define TOOLS_EXPORT_FOLDED_STACKS_H

#include "tools/export/flame.h"
#include "tools/export/formats.h"

void fold_stack(struct flame *root, struct input *input, const struct tbus_event *event);

/* The frame for a stack's innermost function, under `base`. It is added if need be. */
struct flame *flame_descend(struct flame *base, const struct stack *stack);

/* The two other things that export_folded() can fold. */
void export_folded_stacks(struct input *input, struct output *out);
void export_folded_time(struct input *input, struct output *out, bool on_cpu, bool off_cpu);

#endif
