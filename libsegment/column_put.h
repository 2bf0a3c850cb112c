/*
 * Writes the columns of column.h. It is all inline, so that pack_group.c can compile it once for
 * any CPU and once with vector instructions. Both give the same bytes.
 *
 * Each choice is made from a few samples, because a pass over every value for each candidate would
 * cost more than the packing. A poor choice costs bytes, and never correctness.
 */
#ifndef LIBSEGMENT_COLUMN_PUT_H
#define LIBSEGMENT_COLUMN_PUT_H

#include "libsegment/column_avx2.h"
#include "libsegment/varint.h"

enum {
    MODE_SAMPLES = 8,
    WIDTH_SAMPLES = 16,
    FEWEST_WITH_EXCEPTIONS = 16, /* values */
    POSITION_BITS = 5,           /* about what an exception's position takes */
};

/* Room for a column's exceptions. */
struct column_scratch {
    bool avx2; /* whether to use it */
    _Alignas(32) uint64_t highs[2][GROUP_MAX_EVENTS + COLUMN_SLACK];
    uint64_t skips[GROUP_MAX_EVENTS + COLUMN_SLACK];
};

static inline unsigned bit_width(uint64_t value)
{
    return 64 - (unsigned)__builtin_clzll(value | 1) - (value == 0);
}

/* Steps of the golden ratio fall in with no period of the data. */
static inline size_t sample_index(unsigned sample, size_t count)
{
    return (uint16_t)((sample + 1) * 0x9e37) * count >> 16;
}

/* It zeroes the COLUMN_SLACK values after them, which spares the loops that follow their tails. */
static inline unsigned pad_and_measure(uint64_t *values, size_t count)
{
    uint64_t bits[4] = {0};
#pragma GCC unroll 16
    for (size_t i = 0; i < COLUMN_SLACK; i++)
        values[count + i] = 0;
    for (const uint64_t *some = values; some < values + count; some += COLUMN_SLACK)
        for (size_t i = 0; i < 4; i++)
            bits[i] |= some[i] | some[i + 4] | some[i + 8] | some[i + 12];
    return bit_width(bits[0] | bits[1] | bits[2] | bits[3]);
}

static inline void put_bits_by(uint8_t *out, const uint64_t *values, size_t count, unsigned width,
                               const unsigned at_once)
{
    uint64_t held = 0;
    unsigned held_bits = 0;
    for (size_t i = 0; i < count; i += at_once) {
        uint64_t bits = 0;
#pragma GCC unroll 8
        for (unsigned j = 0; j < at_once; j++)
            bits |= values[i + j] << j * width;
        held |= bits << held_bits;
        memcpy(out, &held, sizeof held);
        held_bits += at_once * width;
        out += held_bits / 8;
        held >>= held_bits & ~7U;
        held_bits %= 8;
    }
}

/* The values must be padded, and fit the width. */
static inline uint8_t *put_level(uint8_t *out, const uint64_t *values, size_t count, unsigned width,
                                 unsigned flags, bool avx2)
{
    width = width > LEVEL_MAX_PACKED ? 64 : width;
    *out++ = (uint8_t)(width | flags);
    if (avx2 && width > 0 && width <= AVX2_MOST_BITS)
        avx2_put_bits(out, values, count, width);
    else if (width > LEVEL_MAX_PACKED)
        memcpy(out, values, count * sizeof *values);
    else if (width > LEVEL_MAX_PACKED / 2)
        put_bits_by(out, values, count, width, 1);
    else if (width > LEVEL_MAX_PACKED / 4)
        put_bits_by(out, values, count, width, 2);
    else if (width > LEVEL_MAX_PACKED / 8)
        put_bits_by(out, values, count, width, 4);
    else if (width > 0)
        put_bits_by(out, values, count, width, 8);
    return out + (count * width + 7) / 8;
}

/* The width that looks best for a level. */
static inline unsigned choose_width(const uint64_t *values, size_t count, unsigned widest)
{
    if (count < FEWEST_WITH_EXCEPTIONS || widest < 2)
        return widest;
    uint8_t widths[WIDTH_SAMPLES], above[WIDTH_SAMPLES] = {0};
    unsigned top = 0, near_widest = 0;
    for (unsigned i = 0; i < WIDTH_SAMPLES; i++) {
        widths[i] = (uint8_t)bit_width(values[sample_index(i, count)]);
        top = widths[i] > top ? widths[i] : top;
        near_widest += widths[i] + 1U >= widest;
    }
    if (near_widest >= WIDTH_SAMPLES / 2)
        return widest;
    for (unsigned i = 0; i < WIDTH_SAMPLES; i++)
        for (unsigned j = 0; j < WIDTH_SAMPLES; j++)
            above[j] += widths[i] > widths[j];

    /* One more exception than the samples show is assumed. The low byte carries the width. */
    unsigned best = WIDTH_SAMPLES * widest << 8 | widest;
    for (unsigned i = 0; i < WIDTH_SAMPLES; i++) {
        unsigned bits =
            WIDTH_SAMPLES * widths[i] + (above[i] + 1U) * (POSITION_BITS + top - widths[i]);
        best = (bits << 8 | widths[i]) < best ? bits << 8 | widths[i] : best;
    }
    unsigned width = best & UINT8_MAX;
    return width > LEVEL_MAX_PACKED ? widest : width;
}

/* A bit for each of COLUMN_SLACK values that exceeds the mask. */
static inline uint64_t exceeding(const uint64_t *values, uint64_t mask)
{
    uint64_t any = 0, found = 0;
    for (unsigned i = 0; i < COLUMN_SLACK; i++)
        any |= values[i];
    if (any <= mask)
        return 0;
#pragma GCC unroll 16
    for (unsigned i = COLUMN_SLACK; i-- > 0;)
        found = 2 * found + (values[i] > mask);
    return found;
}

/* Leaves the low bits in the padded values, and returns how many had more. */
static inline size_t split_exceptions(uint64_t *values, size_t count, unsigned width,
                                      uint64_t *highs, uint64_t *skips, bool avx2)
{
    const uint64_t mask = (UINT64_C(1) << width) - 1;
    size_t found = 0, next = 0;
    for (size_t start = 0; start < count; start += 64) {
        uint64_t places = 0;
        for (size_t i = 0; i < 64 && start + i < count; i += COLUMN_SLACK) {
            const uint64_t *some = values + start + i;
            places |= (avx2 ? avx2_exceeding(some, mask) : exceeding(some, mask)) << i;
        }
        for (; places; places &= places - 1, found++) {
            size_t place = start + (size_t)__builtin_ctzll(places);
            highs[found] = values[place] >> width;
            values[place] &= mask;
            skips[found] = place - next;
            next = place + 1;
        }
    }
    return found;
}

/* It overwrites the values, and COLUMN_SLACK more. */
static inline uint8_t *column_put_values(uint8_t *out, uint64_t *values, size_t count,
                                         struct column_scratch *scratch)
{
    const bool avx2 = scratch->avx2;
    for (unsigned level = 1;; level++) {
        unsigned widest = pad_and_measure(values, count);
        unsigned width = level < MAX_LEVELS ? choose_width(values, count, widest) : widest;
        if (width == widest)
            return put_level(out, values, count, width, 0, avx2);

        uint64_t *highs = scratch->highs[level % 2], *skips = scratch->skips;
        size_t exceptions = split_exceptions(values, count, width, highs, skips, avx2);
        out = put_level(out, values, count, width, LEVEL_HAS_EXCEPTIONS, avx2);
        out = varint_put(out, exceptions);
        out = put_level(out, skips, exceptions, pad_and_measure(skips, exceptions), 0, avx2);
        values = highs;
        count = exceptions;
    }
}

/* A step that two of three samples share, or else 0. */
static inline uint64_t usual_stride(const uint64_t *words, size_t count)
{
    uint64_t first = words[1] - words[0], middle = words[count / 2] - words[count / 2 - 1];
    uint64_t last = words[count - 1] - words[count - 2];
    if (middle == first || middle == last)
        return middle;
    return first == last ? first : 0;
}

static inline enum column_mode choose_mode(const uint64_t *words, size_t count, uint64_t base,
                                           uint64_t stride)
{
    /* The two that need more work start with a handicap, of a bit for each value. */
    unsigned plain = 0, based = MODE_SAMPLES, stepped = MODE_SAMPLES;
    for (unsigned i = 0; i < MODE_SAMPLES; i++) {
        const uint64_t *word = &words[1 + sample_index(i, count - 1)];
        plain += bit_width(*word);
        based += bit_width(zigzag(*word - base));
        stepped += bit_width(zigzag(*word - word[-1] - stride));
    }
    if (plain <= based && plain <= stepped)
        return MODE_PLAIN;
    return based <= stepped ? MODE_BASE : MODE_STEPS;
}

/* It overwrites the words, and COLUMN_SLACK more. */
static inline uint8_t *column_put_words(uint8_t *out, uint64_t *words, size_t count,
                                        struct column_scratch *scratch)
{
    if (count < SHORT_COLUMN) {
        for (size_t i = 0; i < count; i++)
            out = varint_put(out, i == 0 ? words[0] : zigzag(words[i] - words[i - 1]));
        return out;
    }
    uint64_t base = words[count / 2], stride = usual_stride(words, count);
    enum column_mode mode = choose_mode(words, count, base, stride);
    out = varint_put(out, mode);
    if (mode == MODE_BASE) {
        out = varint_put(out, base);
#pragma GCC unroll 4
        for (size_t i = 0; i < count; i++)
            words[i] = zigzag(words[i] - base);
    } else if (mode == MODE_STEPS) {
        out = varint_put(varint_put(out, words[0]), zigzag(stride));
        count--;
#pragma GCC unroll 4
        for (size_t i = 0; i < count; i++)
            words[i] = zigzag(words[i + 1] - words[i] - stride);
    }
    return column_put_values(out, words, count, scratch);
}

#endif
