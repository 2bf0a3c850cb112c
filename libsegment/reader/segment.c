#include "libsegment/reader/segment.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "libsegment/files.h"

enum {
    MAX_COMPLAINTS = 20,
};

void segment_close_descriptor(struct segment *segment)
{
    if (segment->fd < 0)
        return;
    for (size_t i = 0; i < TIMELINE_MAX_DESCRIPTORS; i++)
        if (segment->reading->with_descriptor[i] == segment)
            segment->reading->with_descriptor[i] = NULL;
    close(segment->fd);
    segment->fd = -1;
}

/* Opens the file, which may have been sealed since it was listed. Sets errno if it fails. */
static bool open_descriptor(struct segment *segment, struct stat *status)
{
    struct reading *reading = segment->reading;
    struct segment **place =
        &reading->with_descriptor[reading->opened++ % TIMELINE_MAX_DESCRIPTORS];
    if (*place)
        segment_close_descriptor(*place);

    const int flags = O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY;
    segment->fd = open(segment->path, flags);
    if (segment->fd < 0 && errno == ENOENT && path_has_suffix(segment->path, SEGMENT_OPEN_SUFFIX)) {
        segment->path[path_sealed_length(segment->path)] = '\0';
        segment->fd = open(segment->path, flags);
    }
    if (segment->fd < 0)
        return false;
    *place = segment;
    return fstat(segment->fd, status) == 0;
}

static void refuse(struct segment *segment, const char *cause, const char *remedy)
{
    segment->reading->totals.damaged_blocks++;
    reading_say(segment->reading, "%s: %s; %s", segment->path, cause, remedy);
}

static void refuse_unreadable(struct segment *segment, int error)
{
    refuse(segment, strerror(error),
           error == EACCES ? "read it as its owner, or join its group" : "its events are left out");
}

static void reopen(struct segment *segment)
{
    struct stat status;
    bool opened = open_descriptor(segment, &status);
    if (opened && status.st_ino == segment->inode)
        return;
    if (opened || errno == ENOENT)
        reading_say(segment->reading,
                    "%s: deleted before it was read, so its events are left out; "
                    "read a copy, or keep segments for longer",
                    segment->path);
    else
        refuse_unreadable(segment, errno);
    segment_close_descriptor(segment);
    segment->gone = true;
}

struct scanner segment_scanner(struct segment *segment, uint64_t from, uint64_t to)
{
    if (segment->fd < 0 && !segment->gone)
        reopen(segment);
    return (struct scanner){segment->fd, &segment->reading->window, from,
                            segment->gone ? from : to};
}

void segment_damage(struct segment *segment, uint64_t offset, uint64_t blocks, const char *what)
{
    segment->reading->totals.damaged_blocks += blocks;
    if (segment->complaints > MAX_COMPLAINTS)
        return;
    reading_say(segment->reading, "%s: %s at offset %" PRIu64 "; %s", segment->path, what, offset,
                segment->complaints++ < MAX_COMPLAINTS
                    ? "the rest is read, and a sound copy given beside it would fill the gap"
                    : "further damage in this file is only counted");
}

static bool take_footer(struct segment *segment, size_t size, struct segment_footer *footer)
{
    size_t block_size = sizeof(struct block_frame) + 1 + size;
    if (segment->end < sizeof(struct segment_header) + block_size)
        return false;
    struct scanner scanner = segment_scanner(segment, segment->end - block_size, segment->end);
    struct block block;
    if (!scanner_take(&scanner, &block) || block.type != BLOCK_FOOTER || block.size != block_size)
        return false;
    memcpy(footer, block.payload.at, size);
    return true;
}

static bool read_footer(struct segment *segment, struct origin *origin)
{
    struct segment_footer footer;
    size_t size = sizeof footer;
    if (!take_footer(segment, size, &footer)) {
        size = offsetof(struct segment_footer, shown_first); /* that of version 1 */
        if (!take_footer(segment, size, &footer))
            return false;
        memcpy(footer.shown_first, footer.first, sizeof footer.first);
        memcpy(footer.shown_last, footer.last, sizeof footer.last);
    }
    uint64_t offset = segment->end - (sizeof(struct block_frame) + 1 + size);
    if (footer.trailer_offset < segment->start || footer.trailer_offset > offset)
        return false;

    segment->has_old_trailer = size < sizeof footer;
    segment->trailer = footer.trailer_offset;
    segment->nesting = footer.nesting_offset < offset ? footer.nesting_offset : 0;
    segment->identity = XXH3_64bits_withSeed(&footer, size, segment->end);
    for (int column = 0; column < CLOCK_COUNT; column++) {
        segment->covers[column] =
            (struct period){time_bounded(footer.first[column]), time_bounded(footer.last[column])};
        segment->shown[column] = (struct period){time_bounded(footer.shown_first[column]),
                                                 time_bounded(footer.shown_last[column])};
    }
    *origin = footer.origin;
    return true;
}

static const char *compressor_of(const uint8_t *data, size_t size)
{
    static const struct {
        const char *magic, *remedy;
    } compressors[] = {
        {"\x1f\x8b", "unpack it with gunzip first"},
        {"\x28\xb5\x2f\xfd", "unpack it with unzstd first"},
        {"\xfd\x37zXZ", "unpack it with unxz first"},
        {"BZh", "unpack it with bunzip2 first"},
        {"\x04\x22\x4d\x18", "unpack it with unlz4 first"},
        {"PK\x03\x04", "unpack it with unzip first"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(compressors); i++) {
        size_t length = strlen(compressors[i].magic);
        if (size >= length && memcmp(data, compressors[i].magic, length) == 0)
            return compressors[i].remedy;
    }
    return NULL;
}

static void refuse_foreign(struct segment *segment, const uint8_t *data, size_t size, bool expected)
{
    const char *unpack = compressor_of(data, size);
    const char *slash = strrchr(segment->path, '/');
    const char *suffix = strstr(slash ? slash : segment->path, SEGMENT_SUFFIX ".");
    if (unpack && expected)
        refuse(segment, "the file is compressed", unpack);
    else if (unpack && suffix)
        reading_say(segment->reading, "%s: left out, as it is compressed; %s", segment->path,
                    unpack);
    else if (expected)
        refuse(segment, "not a tracebus segment",
               "give the files that writerd or tracebus record wrote");
}

/* Whether a file without the magic is a segment all the same, cut short or damaged there. */
static bool lost_its_magic(struct segment *segment, const uint8_t *data, size_t size)
{
    size_t matching = 0;
    while (matching < size && matching < strlen(SEGMENT_MAGIC) &&
           data[matching] == (uint8_t)SEGMENT_MAGIC[matching])
        matching++;
    if (matching == size ||
        (data[matching] == 0 && !memcmp(data + matching, data + matching + 1, size - matching - 1)))
        return true;
    struct block block;
    struct scanner scanner = segment_scanner(segment, segment->start, segment->end);
    return scanner_take(&scanner, &block);
}

static void set_origin(struct segment *segment, const struct origin *origin)
{
    memcpy(segment->stated_origin.boot_id, origin->boot_id, sizeof origin->boot_id);
    memcpy(segment->stated_origin.host, origin->host,
           strnlen(origin->host, sizeof origin->host - 1));
}

static enum probe_result read_ends(struct segment *segment, bool expected)
{
    uint8_t data[SEGMENT_HEADER_MAX] = {0};
    size_t size = read_at(segment->fd, data, sizeof data, 0);
    struct segment_header header;
    enum header_verdict verdict = header_check(data, size, &header);
    if (verdict == HEADER_NEWER) {
        refuse(segment, "written by a newer tracebus", "upgrade to read it");
        return PROBE_IGNORED;
    }
    if (verdict != HEADER_GOOD)
        memcpy(&header, data, sizeof header);
    segment->start = verdict == HEADER_GOOD ? header.size : sizeof header;

    struct origin repeated;
    bool sealed = (expected || verdict != HEADER_FOREIGN) && read_footer(segment, &repeated);
    segment->unsealed = !sealed && path_has_suffix(segment->path, SEGMENT_OPEN_SUFFIX);
    if (segment->unsealed && (size < sizeof header || header.size == 0))
        return PROBE_TOO_EARLY;
    if (verdict == HEADER_FOREIGN && !sealed &&
        !(expected && lost_its_magic(segment, data, size))) {
        refuse_foreign(segment, data, size, expected);
        return PROBE_IGNORED;
    }
    if (verdict != HEADER_GOOD)
        segment_damage(segment, 0, 1,
                       size < sizeof header ? "cut short in the header" : "damaged header");
    set_origin(segment, verdict != HEADER_GOOD && sealed ? &repeated : &header.origin);
    return PROBE_SEGMENT;
}

enum probe_result segment_probe(struct reading *reading, const char *path, bool given,
                                struct segment **result)
{
    struct segment *segment = xcalloc(1, sizeof *segment);
    *segment = (struct segment){.reading = reading, .path = xstrdup(path)};
    for (int column = 0; column < CLOCK_COUNT; column++)
        segment->covers[column] = segment->shown[column] = PERIOD_EMPTY;
    bool expected = given || path_names_segment(path);

    struct stat status;
    enum probe_result verdict = PROBE_IGNORED;
    if (open_descriptor(segment, &status)) {
        segment->inode = status.st_ino;
        segment->end = (uint64_t)status.st_size;
        verdict = read_ends(segment, expected);
    } else if (expected && errno != ENOENT) {
        refuse_unreadable(segment, errno);
    }
    if (verdict == PROBE_SEGMENT)
        *result = segment;
    else
        segment_free(segment);
    return verdict;
}

static struct period on_reader_clock(const struct segment *segment, const struct period *by_clock)
{
    struct period period = by_clock[segment->reading->totals.clock];
    if (period_is_empty(period))
        return PERIOD_EMPTY;
    return (struct period){time_bounded(period.first + segment->offset),
                           time_bounded(period.last + segment->offset)};
}

struct period segment_period(const struct segment *segment)
{
    return on_reader_clock(segment, segment->covers);
}

struct period segment_shown_period(const struct segment *segment)
{
    return on_reader_clock(segment, segment->shown);
}

void segment_free(struct segment *segment)
{
    segment_close_descriptor(segment);
    free(segment->path);
    free(segment);
}
