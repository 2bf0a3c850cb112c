/* How every command spells a stack. The put_*() work as in common/number.h. */
#ifndef TOOLS_STACK_TEXT_H
#define TOOLS_STACK_TEXT_H

#include "libsymbols/frame.h"

/* Stands for the outer frames of a stack that was cut. */
#define STACK_CUT_FRAME "[stack cut]"

/* The room that a stack needs, in any form. */
size_t stack_room(const struct stack *stack);

/* "inner (a.c:7) < outer (b.c:12)" with that separator, for a terminal. */
char *put_text_stack(char *at, const struct stack *stack, const char *separator);

/* An array of objects, which does not tell whether the stack was cut. */
char *put_json_stack(char *at, const struct stack *stack);

#endif
