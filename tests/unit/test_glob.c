#include <fnmatch.h>
#include <string.h>

#include "common/glob.h"
#include "tests/unit/unit.h"

static void random_text(char *text, size_t room, const char *letters, uint64_t *seed)
{
    size_t size = next_random(seed) % room;
    for (size_t i = 0; i < size; i++)
        text[i] = letters[next_random(seed) % strlen(letters)];
    text[size] = '\0';
}

static void globs_match_as_fnmatch_does(void **state)
{
    uint64_t seed = 1;
    for (int i = 0; i < 200000; i++) {
        char pattern[8], name[10];
        random_text(pattern, sizeof pattern, "ab.*?", &seed);
        random_text(name, sizeof name, "aab.*", &seed);
        struct tbus_glob glob = {pattern, strlen(pattern)};
        if (tbus_glob_matches(&glob, name) != (fnmatch(pattern, name, 0) == 0))
            fail_msg("'%s' against '%s'", pattern, name);
    }
}

static void many_stars_take_no_exponential_time(void **state)
{
    char name[256] = "";
    memset(name, 'a', sizeof name - 1);
    assert_false(tbus_filter_allows("*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*b", name));
}

static void the_last_match_wins(void **state)
{
    const char *filter = " db.* , -db.lock.*,,db.lock.slow ";
    assert_true(tbus_filter_allows(filter, "db.query"));
    assert_false(tbus_filter_allows(filter, "db.lock.wait"));
    assert_true(tbus_filter_allows(filter, "db.lock.slow"));
    assert_false(tbus_filter_allows(filter, "net.send"));
}

static void a_filter_that_starts_by_excluding_allows_the_rest(void **state)
{
    assert_true(tbus_filter_allows("-db.*", "net.send"));
    assert_false(tbus_filter_allows("-db.*", "db.query"));
    assert_true(tbus_filter_allows("", "net.send"));
}

static void an_amendment_leaves_other_names_alone(void **state)
{
    assert_true(tbus_filter_amend("db.*", "net.send", true));
    assert_false(tbus_filter_amend("-db.*", "net.send", false));
    assert_false(tbus_filter_amend("-db.*", "db.query", true));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(globs_match_as_fnmatch_does),
        cmocka_unit_test(many_stars_take_no_exponential_time),
        cmocka_unit_test(the_last_match_wins),
        cmocka_unit_test(a_filter_that_starts_by_excluding_allows_the_rest),
        cmocka_unit_test(an_amendment_leaves_other_names_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
