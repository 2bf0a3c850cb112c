#include "benchmarks/callee.h"

static volatile uint64_t sink;

void callee(uint64_t value)
{
    sink = value;
}
