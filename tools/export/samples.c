#include "tools/export/samples.h"

#include <xxhash.h>

#include "common/evidence.h"

const char *bracketed_name(struct sample_reader *reader, const char *what, const char *detail,
                           size_t detail_size)
{
    uint64_t key[] = {XXH3_64bits(what, strlen(what)), XXH3_64bits(detail, detail_size)};
    char *name = map_get(&reader->names, key[0], key[1]);
    if (!name) {
        name = detail_size ? xasprintf("[%s: %.*s]", what, (int)detail_size, detail)
                           : xasprintf("[%s]", what);
        map_put(&reader->names, key[0], key[1], name);
    }
    return name;
}

const struct stack *sample_stack(struct sample_reader *reader, struct input *input,
                                 const struct tbus_event *sample)
{
    const struct stack *own = input_stack(input, sample);
    struct tbus_field_value text = tbus_event_field(sample, SAMPLE_FIELD_MODE);
    enum evidence_mode mode = evidence_find(evidence_modes, MODE_COUNT, text.data, text.size);
    if (mode == MODE_USER)
        return own;

    text = tbus_event_field(sample, mode == MODE_SYSCALL ? SAMPLE_FIELD_SYSCALL
                                                         : SAMPLE_FIELD_KERNEL_FUNCTION);
    struct stack *stack = &reader->stack;
    stack->cut = own->cut;
    stack->frames.count = 0;
    *array_push(&stack->frames) = (struct code_frame){
        .function = bracketed_name(reader, evidence_modes[mode], text.data, text.size)};
    for (size_t i = 0; i < own->frames.count; i++)
        *array_push(&stack->frames) = own->frames.items[i];
    return stack;
}

void sample_reader_free(struct sample_reader *reader)
{
    map_for_each (entry, &reader->names)
        free(entry->value);
    map_free(&reader->names);
    free(reader->stack.frames.items);
}
