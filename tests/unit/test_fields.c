/* Fields that are kept beyond their events, and conditions on them. */
#include "libanalysis/fields.h"
#include "tests/unit/unit.h"

static bool holds(struct tbus_field_value value, const char *text)
{
    struct field_condition condition = field_condition_of("f", text);
    value.name = "f";
    return field_conditions_hold(&(condition_list){&condition, 1, 1},
                                 &(struct field_list){.values = {&value, 1, 1}});
}

static struct tbus_field_value number(enum tbus_type type, uint64_t bits)
{
    return (struct tbus_field_value){.type = type, .number.u64 = bits};
}

static struct tbus_field_value text(const char *name, const char *data)
{
    return (struct tbus_field_value){name, TBUS_TYPE_STR, .data = data, .size = strlen(data)};
}

static void integers_are_compared_exactly(void **state)
{
    assert_true(holds(number(TBUS_TYPE_U64, UINT64_MAX), "18446744073709551615"));
    assert_true(holds(number(TBUS_TYPE_U64, UINT64_MAX), "xffffffffffffffff"));
    assert_false(holds(number(TBUS_TYPE_U64, UINT64_MAX), "18446744073709551614"));
    assert_false(holds(number(TBUS_TYPE_U64, UINT64_MAX), "18446744073709551616"));
    assert_false(holds(number(TBUS_TYPE_U64, UINT64_MAX), "-1"));
    assert_true(holds(number(TBUS_TYPE_I64, UINT64_MAX), "-1"));
    assert_true(holds(number(TBUS_TYPE_I64, 10), "010"));
    assert_false(holds(number(TBUS_TYPE_I64, 0), ""));
    assert_false(holds(number(TBUS_TYPE_I64, 0), "abc"));
}

static void other_types_read_the_value_their_own_way(void **state)
{
    assert_true(holds((struct tbus_field_value){.type = TBUS_TYPE_F64, .number.f64 = 2}, "2"));
    assert_true(holds(number(TBUS_TYPE_BOOL, 1), "True"));
    assert_false(holds(number(TBUS_TYPE_BOOL, 0), "yes"));
    assert_true(holds(text(NULL, "007"), "007"));
    assert_false(holds(text(NULL, "007"), "7"));
    assert_true(holds(
        (struct tbus_field_value){.type = TBUS_TYPE_BYTES, .data = "\x00\xfe", .size = 2}, "00FE"));
}

static void a_merged_list_owns_its_text_and_keeps_the_earlier_value(void **state)
{
    char long_text[1000] = {0};
    struct tbus_field_value first[] = {text("a", "one")};
    struct tbus_field_value more[] = {text("a", "two"), text("b", memset(long_text, 'x', 999))};
    struct field_list list = {0};
    field_list_merge(&list, &(struct field_list){.values = {first, 1, 1}});
    field_list_merge(&list, &(struct field_list){.values = {more, 2, 2}});
    memset(long_text, 'y', 999);
    assert_int_equal(list.values.count, 2);
    assert_memory_equal(field_list_find(&list, "a")->data, "one", 3);
    assert_int_equal(field_list_find(&list, "b")->data[998], 'x');
    field_list_free(&list);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(integers_are_compared_exactly),
        cmocka_unit_test(other_types_read_the_value_their_own_way),
        cmocka_unit_test(a_merged_list_owns_its_text_and_keeps_the_earlier_value),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
