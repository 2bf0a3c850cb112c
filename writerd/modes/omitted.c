#include "writerd/modes/omitted.h"

#include <sys/param.h>

enum {
    SUB_BUCKET_BITS = 6, /* a bucket is at most 1/64 of its durations wide */
};

struct omitted_histogram {
    const struct watched_name *name;
    uint32_t pid;
    uint64_t count, total, shortest, longest;
    struct map buckets; /* counts, by index */
};

static uint64_t bucket_of(uint64_t duration)
{
    int shift = MAX(63 - __builtin_clzll(duration | 1) - SUB_BUCKET_BITS, 0);
    return ((uint64_t)shift << SUB_BUCKET_BITS) + (duration >> shift);
}

void omitted_add(struct omitted_spans *omitted, const struct watched_name *name, uint32_t pid,
                 int64_t duration)
{
    struct omitted_histogram *histogram = map_get(&omitted->histograms, (uintptr_t)name, pid);
    if (!histogram) {
        histogram = xcalloc(1, sizeof *histogram);
        *histogram = (struct omitted_histogram){.name = name, .pid = pid, .shortest = UINT64_MAX};
        map_put(&omitted->histograms, (uintptr_t)name, pid, histogram);
    }
    uint64_t length = (uint64_t)MAX(duration, 0), bucket = bucket_of(length);
    histogram->count++;
    histogram->total += length;
    histogram->shortest = MIN(histogram->shortest, length);
    histogram->longest = MAX(histogram->longest, length);
    uintptr_t count = (uintptr_t)map_get(&histogram->buckets, bucket, 0);
    map_put(&histogram->buckets, bucket, 0, (void *)(count + 1));
}

static void append_leb128(struct buffer *blob, uint64_t number)
{
    for (; number >= 0x80; number >>= 7)
        buffer_append(blob, &(uint8_t){(uint8_t)(number | 0x80)}, 1);
    buffer_append(blob, &(uint8_t){(uint8_t)number}, 1);
}

/* Each bucket in use is two numbers: how far it is from the one before, and its count. */
static uint64_t append_buckets(struct buffer *blob, const struct omitted_histogram *histogram)
{
    size_t start = blob->size;
    for (uint64_t bucket = bucket_of(histogram->shortest), last = 0;
         bucket <= bucket_of(histogram->longest); bucket++) {
        uint64_t count = (uintptr_t)map_get(&histogram->buckets, bucket, 0);
        if (count == 0)
            continue;
        append_leb128(blob, bucket - last);
        append_leb128(blob, count);
        last = bucket;
    }
    return (blob->size - start) << TBUS_TEXT_SIZE_SHIFT;
}

static uint64_t append_text(struct buffer *blob, const char *text)
{
    buffer_append(blob, text, strlen(text));
    return strlen(text) << TBUS_TEXT_SIZE_SHIFT;
}

static void store_histogram(struct omitted_spans *omitted, struct drainer *drainer, int64_t time,
                            const struct omitted_histogram *histogram)
{
    static const struct site_definition site = {
        .id = TBUS_FIRST_SITE,
        .kind = TBUS_KIND_MARK,
        .notice = true,
        .name = "tracebus.omitted",
        .file = "",
        .field_count = 8,
        .fields = {{"name", TBUS_TYPE_STR},
                   {"pid", TBUS_TYPE_U64},
                   {"kind", TBUS_TYPE_STR},
                   {"count", TBUS_TYPE_U64},
                   {"total", TBUS_TYPE_U64},
                   {"min", TBUS_TYPE_U64},
                   {"max", TBUS_TYPE_U64},
                   {"buckets", TBUS_TYPE_BYTES}},
    };
    static const char *const kinds[] = {[TBUS_FAMILY_NESTED] = "span",
                                        [TBUS_FAMILY_BACKDATED] = "span",
                                        [TBUS_FAMILY_ASYNC] = "async",
                                        [TBUS_FAMILY_FLOW] = "flow"};
    struct buffer blob = {0};
    uint64_t name = append_text(&blob, histogram->name->name);
    uint64_t kind = append_text(&blob, kinds[histogram->name->family]);
    uint64_t buckets = append_buckets(&blob, histogram);
    const uint64_t words[] = {name,
                              histogram->pid,
                              kind,
                              histogram->count,
                              histogram->total,
                              histogram->shortest,
                              histogram->longest,
                              buckets};
    drainer_store_notice(drainer, &omitted->source, omitted->marks_stored++, &site,
                         (struct pack_event){.ticks = (uint64_t)time,
                                             .words = words,
                                             .blob = blob.data,
                                             .blob_size = (uint32_t)blob.size});
    buffer_free(&blob);
}

void omitted_store(struct omitted_spans *omitted, struct drainer *drainer, int64_t time)
{
    if (!omitted->source.id)
        omitted->source = drainer_own_source();
    map_for_each (entry, &omitted->histograms) {
        struct omitted_histogram *histogram = entry->value;
        store_histogram(omitted, drainer, time, histogram);
        map_free(&histogram->buckets);
        free(histogram);
    }
    map_free(&omitted->histograms);
}
