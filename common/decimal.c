/*
 * Giulietti's Schubfach method: scale the interval of reals that round to the value by a power of
 * ten chosen so that it holds at least one integer, and at most one multiple of ten.
 */
#include "common/decimal.h"

#include <stdbool.h>
#include <string.h>

typedef unsigned __int128 uint128;

enum {
    LEAST_POWER = -292,
    GREATEST_POWER = 324,
    LIMBS = 20, /* 10^324 and 2^128 * 10^292 both fit */
    FRACTION_BITS = 52,
    EXPONENT_BIAS = 1075,
};

/* The leading 128 bits of each power of ten, plus one so that none is too small. */
static uint128 powers[GREATEST_POWER - LEAST_POWER + 1];

static uint128 leading_bits(const uint64_t limbs[LIMBS])
{
    int top = LIMBS - 1;
    while (limbs[top] == 0)
        top--;
    int shift = __builtin_clzll(limbs[top]);
    return ((uint128)limbs[top] << 64 | limbs[top - 1]) << shift |
           (uint128)limbs[top - 2] << shift >> 64;
}

static void compute_powers(void)
{
    uint64_t rising[LIMBS] = {[2] = 1}, falling[LIMBS] = {[LIMBS - 1] = UINT64_C(1) << 63};
    for (int power = 0; power <= GREATEST_POWER; power++) {
        powers[power - LEAST_POWER] = leading_bits(rising) + 1;
        uint128 carry = 0;
        for (int i = 0; i < LIMBS; i++, carry >>= 64) {
            carry += (uint128)rising[i] * 10;
            rising[i] = (uint64_t)carry;
        }
    }
    for (int power = -1; power >= LEAST_POWER; power--) {
        uint128 rest = 0;
        for (int i = LIMBS - 1; i >= 0; i--, rest %= 10) {
            rest = rest << 64 | falling[i];
            falling[i] = (uint64_t)(rest / 10);
        }
        powers[power - LEAST_POWER] = leading_bits(falling) + 1;
    }
}

/* value * power / 2^128, made odd if inexact so that comparisons with even numbers stay exact. */
static uint64_t scale(uint64_t value, uint128 power)
{
    uint128 product = (power >> 64) * value + ((uint128)(uint64_t)power * value >> 64);
    return (uint64_t)(product >> 64) | ((uint64_t)product > 1);
}

/* The best integer from `low` to `high` for `value`. All three are in quarters. */
static uint64_t choose_digits(uint64_t low, uint64_t value, uint64_t high)
{
    uint64_t below = value / 4, tens = below / 10 * 10;
    if (low <= 4 * tens)
        return tens;
    if (4 * (tens + 10) <= high)
        return tens + 10;
    if (4 * below < low)
        return below + 1;
    if (4 * (below + 1) > high)
        return below;
    return below + (value + (below & 1) > 4 * below + 2);
}

static struct decimal without_zeros(uint64_t digits, int exponent)
{
    for (; digits % 10000 == 0; digits /= 10000)
        exponent += 4;
    for (; digits % 10 == 0; digits /= 10)
        exponent++;
    return (struct decimal){digits, exponent};
}

struct decimal shortest_decimal(double value)
{
    if (!powers[0])
        compute_powers();

    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    uint64_t fraction = bits & ((UINT64_C(1) << FRACTION_BITS) - 1);
    int biased = (int)(bits >> FRACTION_BITS & 0x7ff);
    uint64_t quarters = 4 * (fraction | (uint64_t)(biased > 0) << FRACTION_BITS);
    int binary = (biased > 0 ? biased : 1) - EXPONENT_BIAS;
    bool lopsided = fraction == 0 && biased > 1; /* the double below is half as far away */
    bool open = fraction & 1;                    /* ties round to the even neighbours */

    /* The constants are log10(2), log10(4/3) and log2(10) in fixed point. */
    int exponent = (binary * 1262611 - (lopsided ? 524031 : 0)) >> 22;
    int shift = binary + (-exponent * 1741647 >> 19) + 1;
    uint128 power = powers[-exponent - LEAST_POWER];
    uint64_t low = scale((quarters - 2 + lopsided) << shift, power) + open;
    uint64_t high = scale((quarters + 2) << shift, power) - open;
    return without_zeros(choose_digits(low, scale(quarters << shift, power), high), exponent);
}
