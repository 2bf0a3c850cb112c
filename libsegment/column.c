#include "libsegment/column.h"

#include "libsegment/column_avx2.h"
#include "libsegment/varint.h"

static void get_bits(const uint8_t *in, uint64_t *values, size_t count, unsigned width)
{
    if (width == 0) {
        memset(values, 0, count * sizeof *values);
        return;
    }
    if (width > LEVEL_MAX_PACKED) {
        memcpy(values, in, count * sizeof *values);
        return;
    }
    uint64_t mask = (UINT64_C(1) << width) - 1, bits;
    size_t i = HAS_AVX2() ? avx2_get_bits(in, values, count, width) : 0;
    if (width <= 14) {
        for (; i + 4 <= count; i += 4) {
            memcpy(&bits, in + i * width / 8, sizeof bits);
            bits >>= i * width % 8;
            values[i] = bits & mask;
            values[i + 1] = (bits >>= width) & mask;
            values[i + 2] = (bits >>= width) & mask;
            values[i + 3] = (bits >> width) & mask;
        }
    }
    for (; i < count; i++) {
        memcpy(&bits, in + i * width / 8, sizeof bits);
        values[i] = bits >> i * width % 8 & mask;
    }
}

/* Returns the level's first byte, or -1. */
static int get_level(struct decoder *in, uint64_t *values, size_t count)
{
    if (in->at == in->end)
        return -1;
    int head = *in->at++;
    unsigned width = head & LEVEL_WIDTH_MASK;
    size_t size = (count * width + 7) / 8;
    if ((width > LEVEL_MAX_PACKED && width != 64) || size > (size_t)(in->end - in->at))
        return -1;
    if (values)
        get_bits(in->at, values, count, width);
    in->at += size;
    return head;
}

/*
 * Narrows `places`, which has `before` entries or is yet to be filled, to those that `skips` picks.
 */
static bool pick_places(uint16_t *places, size_t before, bool filled, const uint64_t *skips,
                        size_t count)
{
    for (size_t i = 0, at = 0; i < count; i++, at++) {
        if (skips[i] >= before - at)
            return false;
        at += skips[i];
        places[i] = filled ? places[at] : (uint16_t)at;
    }
    return true;
}

static bool get_exceptions(struct decoder *in, uint64_t *values, size_t count, int head)
{
    uint64_t room[GROUP_MAX_EVENTS], *part = values ? room : NULL;
    uint16_t places[GROUP_MAX_EVENTS];
    unsigned shift = 0;
    for (int level = 1; head & LEVEL_HAS_EXCEPTIONS; level++) {
        uint64_t exceptions = decode_number(in);
        shift += head & LEVEL_WIDTH_MASK;
        if (level == MAX_LEVELS || shift >= 64 || in->failed || exceptions > count)
            return false;
        head = get_level(in, part, exceptions);
        if (head < 0 || head & LEVEL_HAS_EXCEPTIONS ||
            (part && !pick_places(places, count, level > 1, part, exceptions)))
            return false;
        count = exceptions;
        head = get_level(in, part, count);
        if (head < 0)
            return false;
        for (size_t i = 0; part && i < count; i++)
            values[places[i]] |= part[i] << shift;
    }
    return true;
}

bool column_get_values(struct decoder *in, uint64_t *values, size_t count)
{
    int head = get_level(in, values, count);
    return head >= 0 && (!(head & LEVEL_HAS_EXCEPTIONS) || get_exceptions(in, values, count, head));
}

static bool get_short_column(struct decoder *in, uint64_t *words, size_t count)
{
    uint64_t word = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t number = decode_number(in);
        word = i == 0 ? number : word + unzigzag(number);
        if (words)
            words[i] = word;
    }
    return !in->failed;
}

bool column_get_words(struct decoder *in, uint64_t *words, size_t count)
{
    if (count < SHORT_COLUMN)
        return get_short_column(in, words, count);
    uint64_t mode = decode_number(in);
    if (mode == MODE_PLAIN)
        return column_get_values(in, words, count);
    uint64_t word = decode_number(in);
    if (mode == MODE_BASE) {
        if (!column_get_values(in, words, count))
            return false;
        for (size_t i = 0; words && i < count; i++)
            words[i] = word + unzigzag(words[i]);
        return true;
    }
    uint64_t stride = unzigzag(decode_number(in));
    if (mode != MODE_STEPS || !column_get_values(in, words ? words + 1 : NULL, count - 1))
        return false;
    if (words) {
        words[0] = word;
        for (size_t i = 1; i < count; i++)
            words[i] = word += stride + unzigzag(words[i]);
    }
    return true;
}
