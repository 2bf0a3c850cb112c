/* Code names against a model, and annotations that a wrecked producer might leave. */
#include <string.h>

#include "libsymbols/code_names.h"
#include "libsymbols/symbols.h"
#include "tests/unit/unit.h"

enum {
    NAMINGS = 300,
    SPACE = 5000,
};

static uint64_t below(uint64_t limit)
{
    static uint64_t seed = 1;
    return next_random(&seed) % limit;
}

static void the_latest_name_that_covers_an_address_holds(void **state)
{
    static struct tbus_code_name_annotation ranges[NAMINGS];
    static char texts[NAMINGS][2];
    struct code_names names = {0};
    for (size_t i = 0; i < NAMINGS; i++) {
        /* Every moment comes once, out of order. */
        ranges[i] = (struct tbus_code_name_annotation){below(SPACE), 1 + below(1U << below(11)),
                                                       i * 7 % NAMINGS};
        texts[i][0] = below(5) ? 'x' : '\0';
        code_names_add(&names, &ranges[i], texts[i]);
        for (int probe = 0; probe < 100; probe++) {
            uint64_t id = below(SPACE), ticks = below(NAMINGS);
            const struct tbus_code_name_annotation *best = NULL;
            for (const struct tbus_code_name_annotation *at = ranges; at <= ranges + i; at++)
                if (id - at->start < at->size && at->since <= ticks &&
                    (!best || at->since > best->since))
                    best = at;
            const char *text = best ? texts[best - ranges] : "";
            assert_ptr_equal(code_names_find(&names, id, ticks), *text ? text : NULL);
        }
    }
    code_names_free(&names);
}

/* Checks the one frame of a stack that holds this id. `expected` may be NULL for any name. */
static void check_name(const struct annotation *annotations, size_t count, uint64_t id,
                       const char *expected)
{
    struct timeline_process process = {.annotations = annotations, .annotation_count = count};
    struct tbus_thread thread = {&process.info};
    uint64_t word = sizeof id << TBUS_TEXT_SIZE_SHIFT;
    struct timeline_event event = {
        {.thread = &thread, .kind = TBUS_KIND_STACK}, .words = &word, .blob = (uint8_t *)&id};
    struct symbols *symbols = symbols_open(NULL, &(struct symbols_options){0});
    const struct stack *stack = symbols_stack(symbols, &event.info);
    assert_true(stack->frames.count > 0);
    for (size_t i = 0; i < stack->frames.count; i++)
        assert_true(strlen(stack->frames.items[i].function) > 0);
    if (expected)
        assert_string_equal(stack->frames.items[0].function, expected);
    symbols_free(symbols);
}

#define ANNOTATION(type, bytes) ((struct annotation){type, sizeof(bytes), (const uint8_t *)(bytes)})
#define MODULE(id, path) ANNOTATION(TBUS_ANNOTATION_MODULE, "\1\0\0\x80\1\0\0\0" id path)
#define ID UINT64_C(0x8000000100000010)

static void two_builds_with_one_number_name_nothing(void **state)
{
    const struct annotation annotations[] = {MODULE("a", "one"), MODULE("a", "a copy"),
                                             MODULE("b", "another")};
    check_name(annotations, 2, ID, "one+0x10");
    check_name(annotations, 3, ID, "0x8000000100000010");
}

static void damaged_annotations_still_leave_a_name(void **state)
{
    const struct annotation sound[] = {
        MODULE("a", "one"),
        ANNOTATION(TBUS_ANNOTATION_SYMBOL, "\x10\0\0\0\1\0\0\x80\7\0\0\0in\0a.h\0\3\0\0\0out\0a.c"),
        ANNOTATION(TBUS_ANNOTATION_CODE_NAME,
                   "\0\0\0\0\1\0\0\x80\4\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0j"),
    };
    check_name(sound, ARRAY_SIZE(sound), ID, "in");
    check_name(sound, ARRAY_SIZE(sound), ID - 0x10, "j");
    for (int round = 0; round < 3000; round++) {
        struct annotation copies[ARRAY_SIZE(sound)];
        memcpy(copies, sound, sizeof sound);
        struct annotation *victim = &copies[below(ARRAY_SIZE(sound))];
        victim->size -= below(2) ? (uint32_t)below(victim->size) : 0;
        uint8_t *data = xmemdup(victim->data, victim->size);
        data[below(victim->size)] = below(2) ? 0 : 0xff;
        victim->data = data;
        check_name(copies, ARRAY_SIZE(copies), ID, NULL);
        free(data);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_latest_name_that_covers_an_address_holds),
        cmocka_unit_test(two_builds_with_one_number_name_nothing),
        cmocka_unit_test(damaged_annotations_still_leave_a_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
