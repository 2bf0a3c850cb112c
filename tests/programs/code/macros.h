/* Included by both translation units of macros.c. */
#include <tracebus/bus.h>

#ifdef __cplusplus
template <typename T, int N> T scaled(T value)
{
    TBUS_SCOPE("scaled", TBUS_I64("by", N));
    TBUS_COUNTER("scaled.value", value);
    return value * N;
}
#define SHARED inline
#else
#define SHARED static inline
#endif

SHARED void in_header(int unit)
{
    TBUS_MARK("in_header", TBUS_I64("unit", unit));
}

void in_other_unit(void);
