/* How to get from a frame to its caller's, as a file's .eh_frame says for one address. */
#ifndef WRITERD_KERNEL_FRAME_RULE_H
#define WRITERD_KERNEL_FRAME_RULE_H

#include "writerd/kernel/image.h"

/* Compilers base their rules on these alone. */
enum frame_register {
    FRAME_NONE,
    FRAME_SP,
    FRAME_FP,
    FRAME_LINK, /* the return address, on aarch64 */
    FRAME_CFA,  /* the stack pointer before the call */
    FRAME_REGISTER_COUNT
};

/* A register plus an offset, or the word at that address. */
struct frame_value {
    uint8_t base;
    bool loaded;
    int32_t offset;
};

struct frame_rule {
    bool is_known;
    bool is_outermost;
    bool is_signal; /* the caller was interrupted, so its address is no return address */
    struct frame_value cfa, return_address, fp;

    /* Worked out when first needed: see frame_find_extent(). */
    bool has_extent;
    bool may_extend; /* its frame may be larger than that */
    int32_t extent;
    uint64_t function;
};

/* The rule is kept with the image. */
struct frame_rule *frame_rule_at(struct elf_image *image, uint64_t address);

/*
 * For a function that keeps a frame pointer, reads its prologue. Sets `extent` to how far below the
 * frame pointer that puts the stack pointer, or to -1; and `function` to where the prologue ends.
 */
void frame_find_extent(struct elf_image *image, uint64_t address, struct frame_rule *rule);

#endif
