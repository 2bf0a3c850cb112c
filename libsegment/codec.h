/* The bytes of headers, frames, items and batches: each encoder beside its decoder. */
#ifndef LIBSEGMENT_CODEC_H
#define LIBSEGMENT_CODEC_H

#include <zstd.h>

#include "common/buffer.h"
#include "libsegment/format.h"

/* Reads untrusted bytes. Past the end it yields zeros and sets `failed`. */
struct decoder {
    const uint8_t *at;
    const uint8_t *end;
    bool failed;
};

enum {
    /* Events are read first and checked afterwards, so this much must follow a body in memory. */
    UNPACK_PADDING = (TBUS_MAX_WORDS + 4) * 9
};

void encode_number(struct buffer *out, uint64_t value);
uint64_t decode_number(struct decoder *in);

/* A C string, with its NUL. The decoded one points into the input. */
void encode_text(struct buffer *out, const char *text);
const char *decode_text(struct decoder *in);

struct segment_header header_make(const struct origin *origin, uint32_t required);

enum header_verdict {
    HEADER_GOOD,
    HEADER_FOREIGN, /* no magic */
    HEADER_DAMAGED,
    HEADER_NEWER, /* a later version, or a required feature that is not known */
};

/* Judges the first bytes of a file; SEGMENT_HEADER_MAX of them are enough. */
enum header_verdict header_check(const uint8_t *data, size_t size, struct segment_header *header);

enum {
    SEGMENT_HEADER_MAX = 4096
};

/* Starts a block at the end of `out`. Append its payload, then pass the result to block_end(). */
size_t block_begin(struct buffer *out, enum block_type type);
void block_end(struct buffer *out, size_t start);

struct block {
    enum block_type type;
    struct decoder payload;
    size_t size; /* with its frame */
};

/* The size, frame included, that the frame at `data` claims; 0 if it is no frame. */
size_t block_claimed_size(const uint8_t data[sizeof(struct block_frame)]);

/* Whether a whole block with a good checksum starts at `data`. */
bool block_check(const uint8_t *data, size_t size, struct block *block);

/*
 * An item is its type, its size and its bytes. All but a clock item start with their source's id.
 */
void encode_clock(struct buffer *out, const struct clock_sample *sample, uint64_t ticks_per_second);
void encode_source(struct buffer *out, const struct source *source);
void encode_site(struct buffer *out, uint64_t source, const struct site_definition *site);
void encode_annotation(struct buffer *out, uint64_t source, const struct annotation *annotation);

/* Its text and bytes point into the input. */
struct item {
    uint32_t type;
    uint64_t source_id;
    union {
        struct {
            struct clock_sample sample;
            uint64_t ticks_per_second;
        } clock;
        struct source source;
        struct site_definition site;
        struct annotation annotation;
    };
};

/* Takes the next item of a known type. False at the end, or with `in->failed` set. */
bool decode_item(struct decoder *in, struct item *item);

void encode_batch_header(struct buffer *out, const struct batch *batch);
bool decode_batch_header(struct decoder *in, struct batch *batch);

/* Appends a whole events block. It is compressed if `zstd` is given and that makes it smaller. */
void encode_batch(struct buffer *out, const struct batch *batch, const uint8_t *body,
                  ZSTD_CCtx *zstd);

/* Reads and bounds the start of an events block, and leaves `in` at the body as stored. */
bool decode_batch(struct decoder *in, struct batch *batch);

#endif
