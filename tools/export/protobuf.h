/* Protocol buffers' wire format. Each function writes one field at `at` and returns the end. */
#ifndef TOOLS_EXPORT_PROTOBUF_H
#define TOOLS_EXPORT_PROTOBUF_H

#include <stdint.h>
#include <string.h>

#include "common/escape.h"

enum wire_type {
    WIRE_VARINT = 0,
    WIRE_FIXED64 = 1,
    WIRE_SIZED = 2,
};

static inline char *pb_varint(char *at, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *at++ = (char)(value | 0x80);
    *at++ = (char)value;
    return at;
}

static inline char *pb_tag(char *at, uint32_t field, enum wire_type type)
{
    return pb_varint(at, field << 3 | type);
}

static inline char *pb_integer(char *at, uint32_t field, uint64_t value)
{
    return pb_varint(pb_tag(at, field, WIRE_VARINT), value);
}

/* A fixed64, or the bits of a double. */
static inline char *pb_fixed(char *at, uint32_t field, uint64_t bits)
{
    return mempcpy(pb_tag(at, field, WIRE_FIXED64), &bits, sizeof bits);
}

/* Returns where the body of a message or string goes. pb_close() then fills in its size. */
static inline char *pb_open(char *at, uint32_t field)
{
    return pb_tag(at, field, WIRE_SIZED) + 1;
}

/* Most bodies are short, so only a long one is moved to make way for its size. */
static inline char *pb_close(char *body, char *end)
{
    size_t size = (size_t)(end - body);
    if (__builtin_expect(size < 0x80, 1)) {
        body[-1] = (char)size;
        return end;
    }
    size_t extra = (size_t)(63 - __builtin_clzll(size)) / 7;
    memmove(body + extra, body, size);
    pb_varint(body - 1, size);
    return end + extra;
}

static inline char *pb_bytes(char *at, uint32_t field, const void *data, size_t size)
{
    return mempcpy(pb_varint(pb_tag(at, field, WIRE_SIZED), size), data, size);
}

/* A string must be UTF-8, so other bytes are escaped. It needs pb_text_room(). */
static inline char *pb_text(char *at, uint32_t field, const char *text)
{
    char *body = pb_open(at, field);
    return pb_close(body, put_utf8(body, text, strlen(text)));
}

static inline size_t pb_text_room(const char *text)
{
    return text ? escape_room(strlen(text)) : 0;
}

#endif
