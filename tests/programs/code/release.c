/* What a release build does to code, with release_other.c: test_toolchains.py */
#include <tracebus/bus.h>

#include "release.h"

volatile int sink;

static inline __attribute__((always_inline)) void inner(void)
{
    TBUS_STACK("here"); /* line: inner */
    sink++;
}

static inline __attribute__((always_inline)) void middle(void)
{
    inner(); /* line: middle */
    sink++;
}

static __attribute__((noinline)) void flush(void)
{
    middle(); /* line: flush */
    sink++;
}

/* If the linker discards this, its lines stay behind at address 0, and reach over the live code. */
void discarded(void)
{
#define TEN_TIMES(statement)                                                                  \
    statement statement statement statement statement statement statement statement statement \
        statement
    TEN_TIMES(TEN_TIMES(TEN_TIMES(sink = sink * 3 + 1;)))
}

int main(void)
{
    call_back(flush); /* line: main */
    return 0;
}
