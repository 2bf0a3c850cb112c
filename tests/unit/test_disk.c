/* A full pipe plays a disk that takes as long as we like. */
#include <fcntl.h>
#include <unistd.h>

#include "common/ticks.h"
#include "tests/unit/unit.h"
#include "writerd/store/disk.h"

static void a_stalled_disk_holds_up_no_submission(void **state)
{
    static char page[4096];
    struct disk disk;
    disk_open(&disk, IO_AUTO);
    if (!disk.uses_uring) {
        print_message("io_uring is refused here\n");
        skip();
    }
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    int unread = fcntl(ends[1], F_GETPIPE_SZ);
    for (int left = unread; left > 0; left -= sizeof page)
        assert_int_equal(write(ends[1], page, sizeof page), sizeof page);

    struct buffer data = {0};
    for (int size = 1; size <= DISK_DEPTH; unread += size++) {
        buffer_append(&data, page, (size_t)size);
        disk_submit(&disk, ends[1], 0, &data);
        assert_null(disk_retire(&disk, 0));
    }
    assert_int_equal(disk_pending(&disk), DISK_DEPTH);

    while (unread > 0)
        unread -= (int)read(ends[0], page, sizeof page);
    for (size_t size = 1; size <= DISK_DEPTH; size++) {
        const struct disk_write *done = disk_retire(&disk, 100 * SECOND);
        assert_non_null(done);
        assert_int_equal(done->written, size);
    }
    buffer_free(&data);
    disk_close(&disk);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_stalled_disk_holds_up_no_submission)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
