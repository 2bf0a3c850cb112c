/* Reads the call frame information that compilers put in .eh_frame for exceptions. */
#ifndef LIBBUS_UNWIND_CFI_H
#define LIBBUS_UNWIND_CFI_H

#include "libbus/unwind/machine.h"

enum tbus_saved {
    TBUS_SAVED_NOT,    /* the register still has the caller's value */
    TBUS_SAVED_AT_CFA, /* plus the offset */
    TBUS_SAVED_AT_FP,
    TBUS_SAVED_LOST, /* for a return address: this is the outermost frame */
    TBUS_SAVED_OBSCURELY,
};

struct tbus_saved_register {
    enum tbus_saved how;
    int32_t offset;
};

/* A register plus an offset. A frame that was realigned keeps its CFA in memory there. */
struct tbus_address {
    uint16_t base;
    bool in_memory;
    int32_t offset;
    int32_t addend; /* to what is in memory */
};

/* How to find a frame's caller. The CFA is the caller's stack pointer. */
struct tbus_frame_rule {
    struct tbus_address cfa;
    struct tbus_saved_register fp, return_address;
};

/* `index` is the module's .eh_frame_hdr. Returns false if it has no rule for that address. */
bool tbus_cfi_find(const void *index, uintptr_t pc, struct tbus_frame_rule *rule);

#endif
