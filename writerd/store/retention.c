#include "writerd/store/retention.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "common/message.h"
#include "writerd/store/pending.h"

#define LONGEST_PAUSE (60 * SECOND) /* the wall clock may step meanwhile */

static void delete_segment(const struct listed_segment *file)
{
    static int64_t last_said;
    /* Marker first, or the hand-over could take it for one whose segment has merely gone. */
    bool pending = pending_remove(file->path);
    if (unlink(file->path) == 0) {
        if (pending)
            say("deleted %s before it was handed over; mend --on-rotate, or keep more with "
                "--keep-size and --keep-age",
                file->path);
    } else if (errno != ENOENT) {
        say_rarely(&last_said, "cannot delete %s: %s; check the folder's permissions", file->path,
                   strerror(errno));
        if (pending)
            pending_add(file->path);
    }
}

int64_t retention_apply(const struct folder *folder, const struct settings *settings)
{
    int64_t pause = LONGEST_PAUSE;
    if (!settings->keep_size && !settings->keep_age)
        return tbus_monotonic_ns() + pause;

    struct segment_listing list = segment_listing_read(folder->path);
    uint64_t total = 0;
    size_t sealed = 0;
    for (size_t i = 0; i < list.files.count; i++) {
        total += list.files.items[i].open ? 0 : list.files.items[i].size;
        sealed += !list.files.items[i].open;
    }
    int64_t now = tbus_clock_ns(CLOCK_REALTIME);
    for (size_t i = 0; i < list.files.count; i++) {
        const struct listed_segment *file = &list.files.items[i];
        if (file->open)
            continue;
        int64_t age = now > file->modified ? now - file->modified : 0;
        int64_t life_left = settings->keep_age ? settings->keep_age - age : INT64_MAX;
        /* Size alone never takes the newest. */
        bool crowds = settings->keep_size && total > settings->keep_size && --sealed > 0;
        if (crowds || life_left <= 0) {
            delete_segment(file);
            total -= file->size;
        } else if (life_left < pause) {
            pause = life_left;
        }
    }
    segment_listing_free(&list);
    return tbus_monotonic_ns() + pause;
}
