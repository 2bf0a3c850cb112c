/* The loops over columns that compilers cannot vectorise, by hand. They give the same results. */
#ifndef LIBSEGMENT_COLUMN_AVX2_H
#define LIBSEGMENT_COLUMN_AVX2_H

#include "libsegment/column.h"

enum {
    AVX2_MOST_BITS = 16 /* so that four values fit a lane */
};

#if defined(__x86_64__)

#include <immintrin.h>

#define HAS_AVX2() (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2"))
#define WITH_AVX2 __attribute__((target("avx2,bmi,bmi2,lzcnt")))

WITH_AVX2 static inline __m256i avx2_load(const uint64_t *values)
{
    return _mm256_loadu_si256((const void *)values);
}

/* Joins eight values into four pairs: those of the first four go into the even lanes. */
WITH_AVX2 static inline __m256i avx2_join_pairs(const uint64_t *values, __m256i shifts)
{
    __m256i first = _mm256_sllv_epi64(avx2_load(values), shifts);
    __m256i second = _mm256_sllv_epi64(avx2_load(values + 4), shifts);
    return _mm256_unpacklo_epi64(first, second) | _mm256_unpackhi_epi64(first, second);
}

/* Eight values take `width` whole bytes, so each half of a vector is stored with no carry. */
WITH_AVX2 static inline void avx2_put_bits(uint8_t *out, const uint64_t *values, size_t count,
                                           unsigned width)
{
    const int64_t bits = width;
    const __m256i shifts = _mm256_setr_epi64x(0, bits, 2 * bits, 3 * bits);
    const __m256i up = _mm256_setr_epi64x(4 * bits, 64, 4 * bits, 64);
    const __m256i down = _mm256_setr_epi64x(0, 64 - 4 * bits, 0, 64 - 4 * bits);
    for (size_t i = 0; i < count; i += 16, out += 2 * width) {
        __m256i first = avx2_join_pairs(values + i, shifts);
        __m256i second = avx2_join_pairs(values + i + 8, shifts);
        __m256i fours = _mm256_permute2x128_si256(first, second, 0x21) |
                        _mm256_blend_epi32(first, second, 0xf0);
        __m256i eights = _mm256_srlv_epi64(fours, down) |
                         _mm256_sllv_epi64(_mm256_unpackhi_epi64(fours, fours), up);
        _mm_storeu_si128((void *)out, _mm256_castsi256_si128(eights));
        _mm_storeu_si128((void *)(out + width), _mm256_extracti128_si256(eights, 1));
    }
}

/* A bit for each of 16 values that has any bit outside the mask. */
WITH_AVX2 static inline uint64_t avx2_exceeding(const uint64_t *values, uint64_t mask)
{
    const __m256i low = _mm256_set1_epi64x((int64_t)mask);
    unsigned fitting = 0;
#pragma GCC unroll 4
    for (unsigned i = 0; i < 16; i += 4) {
        __m256i fits = _mm256_cmpeq_epi64(avx2_load(values + i) | low, low);
        fitting |= (unsigned)_mm256_movemask_pd(_mm256_castsi256_pd(fits)) << i;
    }
    return fitting ^ 0xffff;
}

WITH_AVX2 static inline int64_t avx2_word_at(const uint8_t *bytes)
{
    int64_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

/* Reads values eight at a time, since those take whole bytes. Returns how many it has read. */
WITH_AVX2 static inline size_t avx2_get_bits(const uint8_t *in, uint64_t *values, size_t count,
                                             unsigned width)
{
    const int64_t bits = width;
    const __m256i mask = _mm256_set1_epi64x((INT64_C(1) << width) - 1);
    const __m256i low = _mm256_setr_epi64x(0, bits, 2 * bits, 3 * bits);
    const __m256i high = low + 4 * bits % 8;
    __m256i *out = (void *)values, *end = out + count / 8 * 2;
    for (; out < end && 4 * width <= LEVEL_MAX_PACKED; in += width, out += 2) {
        __m256i first = _mm256_set1_epi64x(avx2_word_at(in));
        __m256i second = _mm256_set1_epi64x(avx2_word_at(in + width / 2));
        _mm256_storeu_si256(out, _mm256_srlv_epi64(first, low) & mask);
        _mm256_storeu_si256(out + 1, _mm256_srlv_epi64(second, high) & mask);
    }
    for (; out < end; in += width, out += 2) {
        __m256i first =
            _mm256_setr_epi64x(avx2_word_at(in), avx2_word_at(in + width / 8),
                               avx2_word_at(in + 2 * width / 8), avx2_word_at(in + 3 * width / 8));
        __m256i second =
            _mm256_setr_epi64x(avx2_word_at(in + 4 * width / 8), avx2_word_at(in + 5 * width / 8),
                               avx2_word_at(in + 6 * width / 8), avx2_word_at(in + 7 * width / 8));
        _mm256_storeu_si256(out, _mm256_srlv_epi64(first, low & 7) & mask);
        _mm256_storeu_si256(out + 1, _mm256_srlv_epi64(second, high & 7) & mask);
    }
    return count / 8 * 8;
}

#else

#define HAS_AVX2() false
#define WITH_AVX2
#define avx2_put_bits(out, values, count, width) __builtin_trap()
#define avx2_get_bits(in, values, count, width) (__builtin_trap(), 0)
#define avx2_exceeding(values, mask) (__builtin_trap(), 0)

#endif

#endif
