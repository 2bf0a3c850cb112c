/* Unpacks any bytes as a body, and packs any bytes as a ring's records, which must then unpack. */
#include <assert.h>
#include <xxhash.h>

#include "libsegment/pack.h"
#include "libsegment/unpack.h"
#include "tests/fuzz/fuzz.h"

static volatile uint64_t sink; /* keeps reads from being optimised away */

/* Wants the slots whose bit is set. Returns how many events it met before any fault. */
static uint64_t unpack(const struct batch *batch, const uint8_t *body, uint8_t wanted)
{
    struct unpacker unpacker;
    void *memory = xrealloc(NULL, 1, unpacker_size(batch));
    memcpy(unpacker_start(&unpacker, batch, memory), body, batch->body_size);
    uint64_t events = 0;
    while (unpacker.left > 0 && unpacker_read_events(&unpacker)) {
        for (uint32_t i = 0; i < unpacker.slot_count; i++)
            unpacker.slots[i].wanted = wanted >> i % 8 & 1;
        if (!unpacker_read_words(&unpacker, wanted >> 7))
            break;
        for (uint32_t i = 0; i < unpacker.event_count; i++) {
            struct unpack_slot *slot = &unpacker.slots[unpacker.events[i].slot];
            struct unpack_blob blob = unpacker_blob(&unpacker, slot);
            sink += XXH3_64bits(blob.bytes, blob.size) +
                    XXH3_64bits(slot->row, slot->row_words * sizeof *slot->row);
            slot->row += slot->row_words;
        }
        events += unpacker.event_count + unpacker.dropped;
    }
    unpacker_free(&unpacker);
    free(memory);
    return events;
}

static void pack_and_unpack(const uint8_t *data, size_t count, uint8_t wanted)
{
    static struct packer packer;
    uint64_t *records = xmemdup(data, count * PACK_RECORD_SIZE);
    struct batch batch = {0};
    packer_start(&packer, records[0]);
    assert(packer_add_records(&packer, records, count) <= count);
    packer_finish(&packer, &batch);
    assert(unpack(&batch, packer.body, wanted) == batch.to.written);
    free(records);
}

/* The first four bytes are the wanted slots, and the counts of events, slots and words. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 4 || size > BATCH_MAX_BODY)
        return 0;
    struct batch batch = {.to.written = (uint64_t)data[1] * data[1],
                          .slot_count = data[2],
                          .word_count = 32U * data[3],
                          .body_size = (uint32_t)size - 4};
    unpack(&batch, data + 4, data[0]);
    if (batch.body_size >= PACK_RECORD_SIZE)
        pack_and_unpack(data + 4, batch.body_size / PACK_RECORD_SIZE, data[0]);
    return 0;
}
