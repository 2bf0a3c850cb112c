#include "tools/stack_text.h"

#include "tools/output.h"

enum {
    FRAME_ROOM = 128 /* for all but the names */
};

static size_t text_room(const char *text)
{
    return text ? escape_room(strlen(text)) : 0;
}

size_t stack_room(const struct stack *stack)
{
    size_t room = FRAME_ROOM;
    for (size_t i = 0; i < stack->frames.count; i++) {
        const struct code_frame *frame = &stack->frames.items[i];
        room += FRAME_ROOM + text_room(frame->function) + text_room(frame->file) +
                text_room(frame->module);
    }
    return room;
}

char *put_text_stack(char *at, const struct stack *stack, const char *separator)
{
    for (size_t i = 0; i < stack->frames.count; i++) {
        const struct code_frame *frame = &stack->frames.items[i];
        at =
            put_visible(put_text(at, i ? separator : ""), frame->function, strlen(frame->function));
        if (!frame->file)
            continue;
        const char *file = basename(frame->file);
        at = put_visible(put_text(at, " ("), file, strlen(file));
        if (frame->line)
            at = put_u64(put_text(at, ":"), frame->line);
        at = put_text(at, ")");
    }
    return stack->cut ? put_text(put_text(at, separator), STACK_CUT_FRAME) : at;
}

static char *put_member(char *at, const char *key, const char *text)
{
    at = put_text(at, key);
    return text ? put_json(at, text, strlen(text)) : put_text(at, "null");
}

char *put_json_stack(char *at, const struct stack *stack)
{
    *at++ = '[';
    for (size_t i = 0; i < stack->frames.count; i++) {
        const struct code_frame *frame = &stack->frames.items[i];
        at = put_member(put_text(at, i ? ",{" : "{"), "\"function\":", frame->function);
        at = put_text(put_member(at, ",\"file\":", frame->file), ",\"line\":");
        at = frame->line ? put_u64(at, frame->line) : put_text(at, "null");
        at = put_member(at, ",\"module\":", frame->module);
        at = put_text(at, frame->inlined ? ",\"inlined\":true}" : "}");
    }
    return put_text(at, "]");
}
