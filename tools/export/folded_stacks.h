/* Folded stacks from stack events, each of which counts once. */
#ifndef TOOLS_EXPORT_FOLDED_STACKS_H
#define TOOLS_EXPORT_FOLDED_STACKS_H

#include "tools/export/flame.h"
#include "tools/export/formats.h"

void fold_stack(struct flame *root, struct input *input, const struct tbus_event *event);

#endif
