/* Preserves the bits above the low 128 of the x86-64 registers that carry vector arguments. */
#ifndef LIBBUS_ADAPTERS_XRAY_VECTORS_H
#define LIBBUS_ADAPTERS_XRAY_VECTORS_H

#include <cpuid.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    XSAVE_YMM = 1 << 2,
    XSAVE_ZMM = 1 << 6,
    CPUID_XSAVE_LEAF = 0xd,
    CPUID_TELLS_USE = 1 << 2,
};

struct vector_unit {
    uint32_t components; /* those of the two above that are enabled */
    bool ask_cpu;
};

struct saved_vectors {
    _Alignas(64) uint8_t legacy[512];
    volatile uint64_t header[8];
    uint8_t components[1088];
};

static inline uint32_t read_xcr(uint32_t number)
{
    uint32_t low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(number));
    return low;
}

/* Looking at the registers is far quicker than asking, but 512-bit work slows some Intel clocks. */
static inline struct vector_unit vectors_detect(void)
{
    uint32_t a, b, c, d;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !(c & bit_OSXSAVE))
        return (struct vector_unit){0};
    uint32_t components = read_xcr(0) & (XSAVE_YMM | XSAVE_ZMM);
    bool intel = __get_cpuid(0, &a, &b, &c, &d) && b == signature_INTEL_ebx;
    bool tells = __get_cpuid_count(CPUID_XSAVE_LEAF, 1, &a, &b, &c, &d) && a & CPUID_TELLS_USE;
    return (struct vector_unit){components, intel && tells && components & XSAVE_ZMM};
}

/* The scratch registers of these two are free at a function's edges. */
static inline bool any_zmm_is_wide(void)
{
    uint32_t words_in_use;
    __asm__ volatile("vporq %%zmm0, %%zmm1, %%zmm16\n"
                     "vpternlogq $0xfe, %%zmm2, %%zmm3, %%zmm16\n"
                     "vpternlogq $0xfe, %%zmm4, %%zmm5, %%zmm16\n"
                     "vpternlogq $0xfe, %%zmm6, %%zmm7, %%zmm16\n"
                     "vptestmq %%zmm16, %%zmm16, %%k1\n"
                     "kmovw %%k1, %0"
                     : "=r"(words_in_use));
    return words_in_use >> 2;
}

static inline bool any_ymm_is_wide(void)
{
    bool wide;
    __asm__ volatile("vpxor %%xmm8, %%xmm8, %%xmm8\n"
                     ".irp n, 0, 1, 2, 3, 4, 5, 6, 7\n"
                     "vextractf128 $1, %%ymm\\n, %%xmm9\n"
                     "vpor %%xmm9, %%xmm8, %%xmm8\n"
                     ".endr\n"
                     "vptest %%xmm8, %%xmm8"
                     : "=@ccnz"(wide)
                     :
                     : "xmm8", "xmm9");
    return wide;
}

/* If not, those bits are zero, which is how any function leaves them. */
static inline bool vectors_are_wide(const struct vector_unit *unit)
{
    if (unit->ask_cpu)
        return read_xcr(1) & unit->components;
    return unit->components & XSAVE_ZMM ? any_zmm_is_wide() : unit->components && any_ymm_is_wide();
}

static inline void vectors_save(const struct vector_unit *unit, struct saved_vectors *saved)
{
    for (int i = 0; i < 8; i++)
        saved->header[i] = 0; /* not memset(), which would clear what is to be saved */
    __asm__ volatile("xsave %0" : "+m"(*saved) : "a"(unit->components), "d"(0) : "memory");
}

static inline void vectors_restore(const struct vector_unit *unit,
                                   const struct saved_vectors *saved)
{
    __asm__ volatile("xrstor %0" : : "m"(*saved), "a"(unit->components), "d"(0) : "memory");
}

#endif
