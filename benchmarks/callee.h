/* The one function that is compiled with a function tracer's flags. */
#ifndef BENCHMARKS_CALLEE_H
#define BENCHMARKS_CALLEE_H

#include <stdint.h>

void callee(uint64_t value);

#endif
