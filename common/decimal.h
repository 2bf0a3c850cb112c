/* The shortest decimal that rounds to a given double. */
#ifndef COMMON_DECIMAL_H
#define COMMON_DECIMAL_H

#include <stdint.h>

/* digits * 10^exponent. The digits do not end in a zero. */
struct decimal {
    uint64_t digits;
    int exponent;
};

/* `value` is finite and not zero; its sign is ignored. The first call must not race another. */
struct decimal shortest_decimal(double value);

#endif
