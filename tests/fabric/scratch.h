/* A CMocka fixture for tests of the reader: an empty working folder, a fabric, and a reader. */
#ifndef TESTS_FABRIC_SCRATCH_H
#define TESTS_FABRIC_SCRATCH_H

#include <ftw.h>
#include <unistd.h>

#include "libsegment/reader/timeline.h"
#include "tests/fabric/fabric.h"
#include "tests/unit/unit.h"

struct scratch {
    char folder[32];
    struct fabric *fabric;
    struct tbus_reader *reader;
    char said[1024]; /* the reader's latest message */
};

static inline int scratch_set_up(void **state)
{
    struct scratch *scratch = *state = xcalloc(1, sizeof *scratch);
    *scratch = (struct scratch){"/tmp/tracebus-test-XXXXXX", fabric_new("a")};
    return mkdtemp(scratch->folder) ? chdir(scratch->folder) : -1;
}

static inline int remove_entry(const char *path, const struct stat *status, int type,
                               struct FTW *at)
{
    return at->level > 0 ? remove(path) : 0;
}

static inline int scratch_empty(const struct scratch *scratch)
{
    return nftw(scratch->folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static inline int scratch_tear_down(void **state)
{
    struct scratch *scratch = *state;
    int failed = scratch_empty(scratch) || chdir("/") || rmdir(scratch->folder);
    tbus_reader_close(scratch->reader);
    fabric_free(scratch->fabric);
    free(scratch);
    return failed;
}

#define scratch_test(test) cmocka_unit_test_setup_teardown(test, scratch_set_up, scratch_tear_down)

static inline void scratch_hear(void *context, const char *message)
{
    struct scratch *scratch = context;
    snprintf(scratch->said, sizeof scratch->said, "%s", message);
}

/* Opens the folder, in place of the reader before. */
static inline struct tbus_reader *scratch_read(struct scratch *scratch,
                                               struct tbus_reader_options options)
{
    tbus_reader_close(scratch->reader);
    scratch->said[0] = '\0';
    options.size = sizeof options;
    options.report = scratch_hear;
    options.context = scratch;
    assert_int_equal(tbus_reader_open(&scratch->reader, (const char *[]){"."}, 1, &options), 0);
    return scratch->reader;
}

static inline struct tbus_reader *scratch_read_plainly(struct scratch *scratch)
{
    return scratch_read(scratch, (struct tbus_reader_options){0});
}

static inline uint64_t first_field(const struct tbus_event *event)
{
    assert_non_null(event);
    return tbus_event_field(event, 0).number.u64;
}

#endif
