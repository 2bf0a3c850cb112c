/*
 * A real writerd meets a region that holds anything, and that changes under it. It must free the
 * region, write a segment with no damage, and store a bystander's event.
 *
 * The input is the region's header, the start of its table, its first ring, the start of that
 * ring's blocks, and then edits.
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/fuzz/fuzz.h"
#include "writerd/engine.h"
#include "writerd/modes/modes.h"

#define REQUIRE(condition) ((condition) ? (void)0 : (fputs(#condition "\n", stderr), abort()))

enum {
    REGION_ID = 1,
    REGION_SIZE = 256 << 10,
    BYSTANDER_RING = 32 << 10,
};

static const struct {
    size_t offset, size;
} parts[] = {{0, sizeof(struct tbus_region)},
             {TBUS_TABLE_OFFSET, 2048},
             {REGION_SIZE / 2, sizeof(struct tbus_ring)},
             {REGION_SIZE / 2 + TBUS_HEAP_UNIT, 9216}};

struct edit {
    uint8_t part;
    uint8_t offset[2];
    uint8_t value;
};

static struct engine writerd;
static char folder[] = TBUS_SHM_FOLDER "/tracebus-fuzz-XXXXXX";

static void remove_segments(void)
{
    struct segment_listing list = segment_listing_read(folder);
    for (size_t i = 0; i < list.files.count; i++)
        unlink(list.files.items[i].path);
    segment_listing_free(&list);
}

static void stop(void)
{
    engine_stop(&writerd, &(sig_atomic_t){0});
    remove_segments();
    REQUIRE(rmdir(folder) == 0);
}

static void start(void)
{
    static struct settings settings = {.once = true, .io = IO_PWRITE};
    REQUIRE(mkdtemp(folder));
    settings.dir = folder;
    settings.bus = strrchr(folder, '/') + 1;
    settings_complete(&settings);
    engine_start(&writerd, &settings, drain_mode(), NO_GROUP);
    REQUIRE(tbus_open(&(struct tbus_options){sizeof(struct tbus_options), settings.bus,
                                             .enable = "*", .ring_size = BYSTANDER_RING}) == 0);
    /* Both stay mapped, and a crash then leaves no name behind. */
    engine_rotate(&writerd);
    shm_unlink(tbus_region_name(&writerd.host.bus, writerd.producers.all.items[1]->view.id).text);
    shm_unlink(tbus_control_name(&writerd.host.bus).text);
    atexit(stop);
}

static void check_segments(uint64_t round)
{
    sync_thread_wait(writerd.output.sync_thread);
    struct tbus_reader *reader;
    REQUIRE(tbus_reader_open(&reader, (const char *[]){folder}, 1, NULL) == 0);
    bool found = false;
    for (const struct tbus_event *event; (event = tbus_reader_next(reader));) {
        for (size_t i = 0; i < event->site->field_count; i++) {
            uint64_t value = tbus_event_field(event, i).number.u64;
            found |= value == round && strcmp(event->site->name, "bystander") == 0;
        }
    }
    REQUIRE(found);
    REQUIRE(tbus_reader_totals(reader)->damaged_blocks == 0);
    tbus_reader_close(reader);
    remove_segments();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static uint64_t round;
    if (round++ == 0)
        start();
    struct tbus_shm_name name = tbus_region_name(&writerd.host.bus, REGION_ID);
    int fd = shm_open(name.text, O_RDWR | O_CREAT | O_EXCL, 0600);
    REQUIRE(tbus_lock(fd, TBUS_LOCK_OWNER, F_WRLCK) && ftruncate(fd, REGION_SIZE) == 0);
    for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
        size_t taken = size < parts[i].size ? size : parts[i].size;
        REQUIRE(write_fully(fd, data, taken, parts[i].offset) == 0);
        data += taken;
        size -= taken;
    }
    engine_rotate(&writerd);

    for (; size >= sizeof(struct edit); data += sizeof(struct edit), size -= sizeof(struct edit)) {
        const struct edit *edit = (const void *)data;
        size_t at = parts[edit->part % ARRAY_SIZE(parts)].offset;
        write_fully(fd, &edit->value, 1, at + (edit->offset[0] | edit->offset[1] << 8));
    }
    close(fd);
    TBUS_MARK("bystander", TBUS_U64("round", round));
    engine_rotate(&writerd);

    /* Only another version's region stays. */
    bool stayed = shm_unlink(name.text) == 0;
    REQUIRE(!stayed || map_get(&writerd.producers.refused, REGION_ID, 0));
    map_remove(&writerd.producers.refused, REGION_ID, 0);
    check_segments(round);
    return 0;
}
