#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#include "common/alloc.h"
#include "common/escape.h"
#include "tests/unit/unit.h"

typedef char *escaper(char *at, const char *text, size_t size);

static const char *escaped(escaper *put, const char *text)
{
    static char result[256];
    *put(result, text, strlen(text)) = '\0';
    return result;
}

static void terminals_get_no_control(void **state)
{
    assert_string_equal(escaped(put_visible, "caf\xc3\xa9 \"\\"), "caf\xc3\xa9 \"\\");
    assert_string_equal(escaped(put_visible, "\033[2J\n\x7f"), "\\x1b[2J\\n\\x7f");
    assert_string_equal(escaped(put_visible, "\x9b \xc2\x9b"), "\\x9b \\u009b");
    assert_string_equal(escaped(put_visible, "\xe2\x80\xae\xe2\x80\xac"), "\\u202e\\u202c");
    assert_string_equal(escaped(put_quoted, "a\"b\\n"), "\"a\\\"b\\\\n\"");
}

static void json_replaces_what_is_not_utf8(void **state)
{
    assert_string_equal(escaped(put_json, "\1\t\"\\"), "\"\\u0001\\t\\\"\\\\\"");
    assert_string_equal(escaped(put_json, "\xf0\x9f\x98\x80"), "\"\xf0\x9f\x98\x80\"");
    assert_string_equal(escaped(put_json, "\xc0\xaf"), "\"\\ufffd\\ufffd\"");
    assert_string_equal(escaped(put_json, "\xed\xa0\x80"), "\"\\ufffd\\ufffd\\ufffd\"");
    assert_string_equal(escaped(put_json, "\xf4\x90\x80\x80"), "\"\\ufffd\\ufffd\\ufffd\\ufffd\"");
    assert_string_equal(escaped(put_json, "\xe2\x82"), "\"\\ufffd\\ufffd\"");
}

static void csv_cells_are_never_formulas(void **state)
{
    assert_string_equal(escaped(put_csv, "a-b"), "a-b");
    assert_string_equal(escaped(put_csv, "a,\"b\"\n"), "\"a,\"\"b\"\"\n\"");
    assert_string_equal(escaped(put_csv, "=1+1"), "'=1+1");
    assert_string_equal(escaped(put_csv, "  @x"), "'  @x");
    assert_string_equal(escaped(put_csv, "\t-1"), "\"'\t-1\"");
    assert_string_equal(escaped(put_csv, "a;=1"), "\"a;=1\"");
    assert_string_equal(escaped(put_csv, "\r+1"), "\"\\r+1\"");
}

static void a_cut_character_goes_whole(void **state)
{
    const char *text = "a\xf0\x9f\x98\x80";
    const size_t kept[] = {0, 1, 1, 1, 1, 5};
    for (size_t size = 0; size < ARRAY_SIZE(kept); size++)
        assert_int_equal(whole_characters(text, size), kept[size]);
}

static void wide_and_combining_characters_are_measured(void **state)
{
    const char *text = "e\xcc\x81\xe6\x97\xa5";
    assert_int_equal(text_columns(text, strlen(text)), 3);
}

static void check_harmless(escaper *put, const char *text, size_t size)
{
    char result[256];
    wchar_t wide[256];
    char *end = put(result, text, size);
    assert_true((size_t)(end - result) <= escape_room(size));
    *end = '\0';
    assert_int_equal(strlen(result), end - result);
    size_t count = mbstowcs(wide, result, ARRAY_SIZE(wide));
    assert_int_not_equal(count, (size_t)-1);
    for (size_t i = 0; i < count; i++)
        assert_true(wide[i] >= 0xa0 || (wide[i] >= ' ' && wide[i] < 0x7f) ||
                    (put == put_csv && (wide[i] == '\n' || wide[i] == '\t')));
}

static void any_bytes_come_out_as_printable_utf8(void **state)
{
    escaper *const escapers[] = {put_visible, put_quoted, put_json, put_csv};
    assert_non_null(setlocale(LC_CTYPE, "C.UTF-8"));
    uint64_t seed = 1;
    for (int i = 0; i < 100000; i++) {
        char text[24];
        size_t size = next_random(&seed) % sizeof text;
        for (size_t at = 0; at < size; at++)
            text[at] = (char)(next_random(&seed) % (1 + i % 15) ? 'a' : next_random(&seed));
        check_harmless(escapers[i % ARRAY_SIZE(escapers)], text, size);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(terminals_get_no_control),
        cmocka_unit_test(json_replaces_what_is_not_utf8),
        cmocka_unit_test(csv_cells_are_never_formulas),
        cmocka_unit_test(a_cut_character_goes_whole),
        cmocka_unit_test(wide_and_combining_characters_are_measured),
        cmocka_unit_test(any_bytes_come_out_as_printable_utf8),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
