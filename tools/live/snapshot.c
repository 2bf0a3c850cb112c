/* tracebus snapshot: triggers the flight recorder, and prints the segments that it writes. */
#include <stdio.h>
#include <unistd.h>

#include "common/message.h"
#include "libcontrol/notes.h"
#include "libsegment/files.h"
#include "tools/commands.h"
#include "tools/live/live_bus.h"
#include "tools/output.h"

enum {
    POLL_US = 2000
};

static const struct usage usage = {
    .command = "tracebus snapshot",
    .synopsis = "[--bus NAME]",
    .summary =
        "Has 'writerd --flight' store the recent history of every process, waits until that\n"
        "can be read, and prints the paths of the new segments.",
    .example = "tracebus dump --last 2s $(tracebus snapshot)",
};

/* The earliest, as the latest may be of a later snapshot. */
static bool find_answer(const struct snapshot_note *note, uint64_t request,
                        struct snapshot_result *result)
{
    /* The partner is the store in answer_requests(). The slot after the last may be in use. */
    uint64_t answers = atomic_load(&note->answers);
    for (uint64_t back = NOTED_SNAPSHOTS - 1; back > 0; back--) {
        *result = note->results[(answers - back) % NOTED_SNAPSHOTS];
        if (result->requests >= request)
            return true;
    }
    return false;
}

static struct snapshot_result ask(const struct live_bus *live)
{
    struct tbus_control *control = live->bus.control;
    struct snapshot_note *note = &notes_of(control)->snapshot;
    uint32_t writerd = control->writerd.pid;
    uint64_t request = atomic_fetch_add(&note->requests, 1) + 1;
    atomic_fetch_add(&control->triggers, 1);
    tbus_ring_doorbell(control);
    for (struct snapshot_result result;; usleep(POLL_US)) {
        bool alive = live_has_writerd(live) && control->writerd.pid == writerd;
        if (find_answer(note, request, &result))
            return result;
        struct stat file;
        if (!alive || (fstat(live->fd, &file) == 0 && file.st_nlink == 0))
            die(STATUS_FAILURE,
                "%s before the snapshot was done; see 'tracebus status', and ask again",
                alive ? "the bus was removed" : "writerd ended");
    }
}

static size_t print_segments(const char *dir, const struct snapshot_result *result)
{
    struct output out;
    output_open(&out, "-");
    struct segment_listing list = segment_listing_read(dir);
    size_t printed = 0;
    for (size_t i = 0; i < list.files.count; i++) {
        const struct listed_segment *file = &list.files.items[i];
        if (file->number < result->first_segment || file->number >= result->end_segment)
            continue;
        if (isatty(STDOUT_FILENO))
            output_visible(&out, file->path);
        else
            output_text(&out, file->path);
        output_char(&out, '\n');
        printed++;
    }
    segment_listing_free(&list);
    output_close(&out);
    return printed;
}

int snapshot_main(int argc, char **argv)
{
    const char *bus = NULL;
    if (options_parse(argc, argv, &usage, (struct option_group[]){{bus_options, &bus}, {0}}) > 0)
        die(STATUS_USAGE, "snapshot takes no '%s'; the segments go to writerd's --dir", argv[0]);
    struct live_bus live;
    live_open(&live, bus, false);
    if (!live_has_writerd(&live))
        die(STATUS_FAILURE,
            "no writerd is running on bus '%s'; start 'writerd --flight --dir DIR', or store what "
            "the rings hold with 'writerd --once --dir DIR'",
            live.bus.name);
    char dir[PATH_MAX] = "";
    memcpy(dir, notes_of(live.bus.control)->daemon.dir, sizeof dir - 1);
    if (!live_is_flight(&live))
        die(STATUS_FAILURE,
            "writerd runs without --flight, and stores every event as it comes; read them in %s",
            dir);

    struct snapshot_result result = ask(&live);
    live_close(&live);
    if (result.error)
        die(STATUS_FAILURE, "writerd cannot write to %s: %s; mend that, and it will try again", dir,
            strerror((int)result.error));
    if (print_segments(dir, &result) == 0)
        say("the snapshot is in writerd's folder %s, where this process cannot see it", dir);
    return STATUS_OK;
}
