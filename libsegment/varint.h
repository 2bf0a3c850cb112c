/*
 * Integers of one to nine bytes. The trailing zeros of the first byte count the bytes that follow,
 * so that neither direction loops. Both touch up to VARINT_MAX bytes whatever the value.
 */
#ifndef LIBSEGMENT_VARINT_H
#define LIBSEGMENT_VARINT_H

#include <stdint.h>
#include <string.h>

enum {
    VARINT_MAX = 9
};

static inline uint8_t *varint_put(uint8_t *out, uint64_t value)
{
    if (__builtin_expect(value >> 56 != 0, 0)) {
        *out = 0;
        memcpy(out + 1, &value, sizeof value);
        return out + VARINT_MAX;
    }
    unsigned extra = (63U - (unsigned)__builtin_clzll(value | 1)) * 37 >> 8; /* top bit / 7 */
    uint64_t bits = (value << 1 | 1) << extra;
    memcpy(out, &bits, sizeof bits);
    return out + extra + 1;
}

/* For a value that mostly fits one byte: a predicted branch is cheaper than the arithmetic. */
static inline uint8_t *varint_put_small(uint8_t *out, uint64_t value)
{
    if (value >> 7)
        return varint_put(out, value);
    *out = (uint8_t)(value << 1 | 1);
    return out + 1;
}

/* Keeps the value only if `mask` is all ones, with no branch. */
static inline uint8_t *varint_put_if(uint8_t *out, uint64_t value, uint64_t mask)
{
    return out + ((uint64_t)(varint_put(out, value) - out) & mask);
}

static inline uint64_t varint_get(const uint8_t **in)
{
    uint64_t bits;
    memcpy(&bits, *in, sizeof bits);
    if (__builtin_expect((bits & 0xff) == 0, 0)) {
        memcpy(&bits, *in + 1, sizeof bits);
        *in += VARINT_MAX;
        return bits;
    }
    static const uint64_t masks[] = {0x7f,        0x3fff,        0x1fffff,        0xfffffff,
                                     0x7ffffffff, 0x3ffffffffff, 0x1ffffffffffff, 0xffffffffffffff};
    size_t extra = (size_t)__builtin_ctzll(bits);
    *in += extra + 1;
    return bits >> 1 >> extra & masks[extra];
}

static inline uint64_t varint_get_small(const uint8_t **in)
{
    return **in & 1 ? *(*in)++ >> 1 : varint_get(in);
}

static inline uint64_t zigzag(uint64_t difference)
{
    return difference << 1 ^ (0 - (difference >> 63));
}

static inline uint64_t unzigzag(uint64_t code)
{
    return code >> 1 ^ (0 - (code & 1));
}

#endif
