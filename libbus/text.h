/*
 * Text functions for the event path. The program may replace libc's with traced ones, and for the
 * short texts of events these are faster too.
 */
#ifndef LIBBUS_TEXT_H
#define LIBBUS_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

/* Keeps the compiler from turning the loop round it back into a call of libc. */
#define TBUS_KEEP_LOOP(counter) __asm__("" : "+r"(counter))

#ifdef __SSE2__
/* An aligned block lies in one page, so it can be read whole if any byte of it can. */
__attribute__((no_sanitize("address", "thread"))) static inline unsigned
tbus_zeros_in_block(uintptr_t address)
{
    return (unsigned)_mm_movemask_epi8(
        _mm_cmpeq_epi8(*(const __m128i *)address, _mm_setzero_si128()));
}
#endif

/* Like strnlen(). */
static inline size_t tbus_text_size(const char *text, size_t most)
{
    size_t size = 0;
#ifdef __SSE2__
    if (most == 0)
        return 0;
    unsigned skip = (uintptr_t)text % 16,
             ends = tbus_zeros_in_block((uintptr_t)text - skip) >> skip;
    for (size_t reach = 16 - skip; reach < most; reach += 16) {
        if (ends)
            return size + (unsigned)__builtin_ctz(ends);
        size = reach;
        ends = tbus_zeros_in_block((uintptr_t)text + size);
    }
    /* The limit is an end too, so that no decision rests on the bytes beyond it. */
    size += (unsigned)__builtin_ctz(ends | 1U << (most - size) % 32);
#else
    for (; size < most && text[size]; size++)
        TBUS_KEEP_LOOP(size);
#endif
    return size;
}

static inline bool tbus_is_same(const void *first, const void *second, size_t size)
{
    size_t at = 0;
    for (; at < size && ((const char *)first)[at] == ((const char *)second)[at]; at++)
        TBUS_KEEP_LOOP(at);
    return at == size;
}

/* Like mempcpy(). */
static inline void *tbus_copy(void *to, const void *from, size_t size)
{
    uint8_t *out = to;
    const uint8_t *in = from;
    if (__builtin_expect(size >= 16, 1)) {
        __builtin_memcpy(out, in, 16);
        for (size_t at = 16; __builtin_expect(at + 16 < size, 0); at += 16) {
            __builtin_memcpy(out + at, in + at, 16);
            TBUS_KEEP_LOOP(at);
        }
        __builtin_memcpy(out + size - 16, in + size - 16, 16);
    } else if (size >= 8) {
        __builtin_memcpy(out, in, 8);
        __builtin_memcpy(out + size - 8, in + size - 8, 8);
    } else if (size >= 4) {
        __builtin_memcpy(out, in, 4);
        __builtin_memcpy(out + size - 4, in + size - 4, 4);
    } else if (size > 0) {
        out[0] = in[0];
        out[size / 2] = in[size / 2];
        out[size - 1] = in[size - 1];
    }
    return out + size;
}

#endif
