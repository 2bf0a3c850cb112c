/*
 * How a trace speaks of code, the same in a region and in a segment. docs/format.md specifies it.
 */
#ifndef COMMON_CODE_H
#define COMMON_CODE_H

#include <stdbool.h>
#include <stdint.h>

/*
 * A code id is a module's number << 32 | an address as the module's file gives it. It thus means
 * the same wherever and whenever the module was loaded. Outside any module, it is the bare address.
 */
#define TBUS_MODULE_BIT (1U << 31) /* set in every module's number, and in no address */

static inline uint32_t tbus_code_module(uint64_t id)
{
    return id >> 32 & TBUS_MODULE_BIT ? (uint32_t)(id >> 32) : 0;
}

/* A stack is an array of code ids, innermost first. It ends with this if there were more. */
#define TBUS_STACK_CUT UINT64_C(0)

/*
 * The last field, a BOOL, of the end or span of a call that did not return: longjmp(), an exception
 * or a switch of stacks left it at some unknown time before.
 */
#define TBUS_CUT_SHORT_FIELD "cut_short"

enum {
    TBUS_MAX_STACK_DEPTH = 256,
    TBUS_MAX_BUILD_ID = 64,
    TBUS_MAX_CODE_NAME = 1024,
};

enum tbus_annotation_type {
    TBUS_ANNOTATION_MODULE = 16,
    TBUS_ANNOTATION_CODE_NAME = 17,
    TBUS_ANNOTATION_SYMBOL = 18,
};

/* The build id follows, then the path and a NUL. */
struct tbus_module_annotation {
    uint32_t number;
    uint32_t build_id_size;
};

/* The name follows, with a NUL. An empty one takes the range's name away. */
struct tbus_code_name_annotation {
    uint64_t start; /* a code id */
    uint64_t size;
    uint64_t since; /* ticks */
};

/* For each frame, innermost first, there follow a 32-bit line, a function and a file, with NULs. */
struct tbus_symbol_annotation {
    uint64_t id;
};

#endif
