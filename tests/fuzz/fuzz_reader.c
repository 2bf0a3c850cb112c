/* Reads any bytes as a segment. The checksums are put right first, so that mutations reach far. */
#include <assert.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

#include "libsegment/codec.h"
#include "libsegment/reader/timeline.h"
#include "tests/fuzz/fuzz.h"

enum {
    MAX_EVENTS = 20000 /* a few compressed bytes can honestly hold far more */
};

static volatile uint64_t sink; /* keeps reads from being optimised away */

/* A frame whose checksum starts with a zero byte is left damaged. */
static void mend_checksums(uint8_t *data, size_t size)
{
    struct segment_header header;
    size_t skipped = offsetof(struct segment_header, version);
    if (size < sizeof header)
        return;
    memcpy(&header, data, sizeof header);
    if (header.size >= sizeof header && header.size <= size && (uint8_t)header.checksum != 0)
        header.checksum = XXH3_64bits(data + skipped, header.size - skipped);
    memcpy(data, &header, sizeof header);

    for (size_t at = sizeof header; at + sizeof(struct block_frame) < size;) {
        size_t claimed = block_claimed_size(data + at);
        bool fits = claimed > 0 && claimed <= size - at;
        if (fits && data[at + offsetof(struct block_frame, checksum)] != 0)
            block_end(&(struct buffer){data, at + claimed, size}, at);
        at += fits ? claimed : 1;
    }
}

static void hear(void *context, const char *message)
{
    assert(message[0] != '\0');
}

static void note_end(void *context, const struct timeline_thread *thread)
{
    assert(strlen(thread->info.name) < TBUS_THREAD_NAME_SIZE);
}

static void inspect(struct tbus_reader *reader, const struct tbus_event *event)
{
    const struct timeline_event *whole = timeline_event(event);
    const struct tbus_process *process = event->thread->process;
    sink += strlen(event->site->name) + strlen(process->name) + strlen(process->host);
    for (size_t i = 0; i < event->site->field_count; i++) {
        struct tbus_field_value value = tbus_event_field(event, i);
        assert(value.size == 0 ||
               (const uint8_t *)value.data + value.size <= whole->blob + whole->blob_size);
        sink += strlen(value.name) + (value.size ? XXH3_64bits(value.data, value.size) : 0);
    }
    if (timeline_site(event)->function)
        timeline_name_function(reader, timeline_site(event), "f", "f.c", 1);
}

static bool has_fields(void *context, const struct timeline_site *site)
{
    return site->info.field_count > 1;
}

static bool is_function(void *context, const struct timeline_site *begin)
{
    return begin->function;
}

static struct timeline_gap gap_at(void *context, const struct tbus_thread *thread, int64_t ts)
{
    return (struct timeline_gap){ts - ts % MILLISECOND, ts - ts % MILLISECOND + MILLISECOND};
}

static struct tbus_reader_totals read_all(const char *path, enum tbus_timebase clock, int64_t from,
                                          int64_t to, struct timeline_selection selection)
{
    struct tbus_reader_options options = {sizeof options, hear, .clock = clock, .evidence = true};
    struct tbus_reader *reader;
    if (tbus_reader_open(&reader, &path, 1, &options) != 0)
        return (struct tbus_reader_totals){0};
    timeline_on_thread_end(reader, note_end, NULL);
    timeline_select(reader, &selection);
    if (selection.site)
        timeline_filter_spans(reader,
                              &(struct timeline_span_filter){gap_at, has_fields, is_function});
    if (from != INT64_MIN) {
        tbus_reader_window(reader, from, to);
        timeline_include_open_spans(reader);
    }
    const struct tbus_event *event;
    int64_t latest = INT64_MIN;
    for (int count = 0; count < MAX_EVENTS && (event = tbus_reader_next(reader)); count++) {
        assert(event->ts >= latest);
        latest = event->ts;
        inspect(reader, event);
    }
    timeline_from_wall(reader, timeline_to_wall(reader, latest));
    struct tbus_reader_totals totals = *tbus_reader_totals(reader);
    tbus_reader_close(reader);
    return totals;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uint8_t *mended = xmemdup(data, size);
    mend_checksums(mended, size);
    int fd = memfd_create("segment", 0);
    if (fd < 0 || write(fd, mended, size) != (ssize_t)size)
        abort();
    free(mended);

    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    const struct timeline_selection all = {0}, some = {.site = has_fields},
                                    share = {.site = has_fields, .checks_all = true, .shares = 2};
    struct tbus_reader_totals totals =
        read_all(path, TBUS_TIME_MONOTONIC, INT64_MIN, INT64_MAX, all);
    int64_t middle = totals.first / 2 + totals.last / 2;
    read_all(path, TBUS_TIME_REAL, INT64_MIN, INT64_MAX, some);
    read_all(path, TBUS_TIME_MONOTONIC, INT64_MIN, INT64_MAX, share);
    read_all(path, TBUS_TIME_MONOTONIC, middle, middle, all);
    read_all(path, TBUS_TIME_MONOTONIC, totals.last + SECOND, INT64_MAX, all);
    close(fd);
    return 0;
}
