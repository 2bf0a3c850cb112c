/* The exports' layout, against models of what a viewer makes of it. */
#include <string.h>

#include "common/compare.h"
#include "tests/unit/unit.h"
#include "tools/export/nesting.h"

enum {
    STEPS = 20000,
};

struct edge {
    int64_t ts;
    size_t place; /* in the file */
    size_t slice;
    bool begins;
};

typedef ARRAY(struct edge) edge_list;

static void add_edge(edge_list *edges, int64_t ts, size_t slice, bool begins)
{
    size_t place = edges->count;
    *array_push(edges) = (struct edge){ts, place, slice, begins};
}

static int compare_edges(const void *first, const void *second)
{
    const struct edge *a = first, *b = second;
    return a->ts != b->ts ? COMPARE(a->ts, b->ts) : a->place > b->place ? 1 : -1;
}

/* A viewer sorts by time, keeps the file's order for ties, and ends the innermost slice. */
static void check_as_viewer(edge_list *edges)
{
    size_t open[TRACK_DEPTH] = {0}, depth = 0;
    qsort(edges->items, edges->count, sizeof *edges->items, compare_edges);
    for (const struct edge *edge = edges->items; edge < edges->items + edges->count; edge++) {
        assert_true(edge->begins ? depth < TRACK_DEPTH : depth > 0);
        if (edge->begins)
            open[depth++] = edge->slice;
        else if (depth > 0)
            assert_int_equal(open[--depth], edge->slice);
    }
    free(edges->items);
}

static void a_viewer_pairs_whatever_was_let_in(void **state)
{
    struct nesting nesting = {0};
    edge_list edges = {0};
    size_t open[8], depth = 0, inserted = 0, refused = 0;
    uint64_t seed = 1;
    int64_t now = 1 << 12;
    for (size_t slice = 0; slice < STEPS; slice++) {
        now += (int64_t)(next_random(&seed) % 3); /* with many ties */
        uint64_t choice = next_random(&seed) % 4;
        if (choice == 0 && depth < ARRAY_SIZE(open)) {
            open[depth++] = slice;
            add_edge(&edges, nesting_begin(&nesting, now), slice, true);
        } else if (choice == 1 && depth > 0) {
            add_edge(&edges, nesting_end(&nesting, now), open[--depth], false);
        } else {
            int64_t end = now - (int64_t)(next_random(&seed) % 2);
            uint64_t reach = UINT64_C(1) << next_random(&seed) % 12;
            int64_t start = end - (int64_t)(next_random(&seed) % reach);
            bool nests = nesting_insert(&nesting, start, end);
            if (nests) {
                add_edge(&edges, start, slice, true);
                add_edge(&edges, end, slice, false);
            }
            ++*(nests ? &inserted : &refused);
        }
    }
    assert_true(inserted > STEPS / 10 && refused > STEPS / 10);
    check_as_viewer(&edges);
    nesting_free(&nesting);
}

static void a_span_holds_any_number_of_children(void **state)
{
    struct nesting nesting = {0};
    for (int64_t child = 1; child <= STEPS; child++)
        assert_true(nesting_insert(&nesting, 10 * child, 10 * child + 5));
    assert_true(nesting.closed.count < 1000);
    assert_false(nesting_insert(&nesting, 12, 20 * STEPS));
    assert_true(nesting_insert(&nesting, 9, 20 * STEPS));
    nesting_free(&nesting);
}

static void backdated_spans_stop_at_the_depth_limit(void **state)
{
    struct nesting nesting = {0};
    int64_t levels = 0;
    while (levels < 1000 && nesting_insert(&nesting, 1000 - levels, 1000 + levels))
        levels++;
    assert_int_equal(levels, TRACK_DEPTH);
    nesting_free(&nesting);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_viewer_pairs_whatever_was_let_in),
        cmocka_unit_test(a_span_holds_any_number_of_children),
        cmocka_unit_test(backdated_spans_stop_at_the_depth_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
