#include "common/map.h"
#include "tests/unit/unit.h"

enum {
    SIDE = 40
};

static void an_empty_map_has_nothing(void **state)
{
    struct map map = {0};
    assert_null(map_get(&map, 0, 0));
    assert_null(map_remove(&map, 0, 0));
    assert_null(map_next(&map, NULL));
}

static void check_entries(const struct map *map, void *model[SIDE][SIDE], size_t count)
{
    size_t seen = 0;
    map_for_each (entry, map) {
        assert_ptr_equal(entry->value, model[entry->key[0]][entry->key[1]]);
        seen++;
    }
    assert_int_equal(seen, count);
    assert_int_equal(map->count, count);
}

static void it_behaves_as_a_table(void **state)
{
    static void *model[SIDE][SIDE];
    static char values[100];
    struct map map = {0};
    size_t count = 0;
    uint64_t seed = 1;
    for (int i = 0; i < 200000; i++) {
        uint64_t a = next_random(&seed) % SIDE, b = next_random(&seed) % SIDE;
        assert_ptr_equal(map_get(&map, a, b), model[a][b]);
        count -= model[a][b] != NULL;
        /* It fills and empties by turns. */
        if (next_random(&seed) % 10 < (i / 10000 % 2 ? 1 : 9)) {
            map_put(&map, a, b, model[a][b] = &values[i % sizeof values]);
            count++;
        } else {
            assert_ptr_equal(map_remove(&map, a, b), model[a][b]);
            model[a][b] = NULL;
        }
        if (i % 1000 == 0)
            check_entries(&map, model, count);
    }
    map_free(&map);
    check_entries(&map, model, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_empty_map_has_nothing),
        cmocka_unit_test(it_behaves_as_a_table),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
