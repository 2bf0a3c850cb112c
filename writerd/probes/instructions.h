/* Functions of x86-64 code, decoded as far as the placing of probes needs. */
#ifndef WRITERD_PROBES_INSTRUCTIONS_H
#define WRITERD_PROBES_INSTRUCTIONS_H

#include "libsymbols/probes/elf_file.h"

enum control_flow {
    CONTROL_NEXT,
    CONTROL_CALL,
    CONTROL_JUMP,
    CONTROL_BRANCH, /* a conditional jump */
    CONTROL_RETURN,
};

/* A bit for each general register, by its number in the encoding. */
enum {
    REGISTER_RESULT = 1 << 0,
    REGISTER_STACK = 1 << 4,
};

/*
 * A condition is the low four bits of a conditional jump's opcode, plus CONDITION_FIRST. The lowest
 * bit negates it.
 */
enum {
    CONDITION_ALWAYS = 0,
    CONDITION_FIRST = 16,
};

bool condition_holds(unsigned condition, uint32_t flags);

struct instruction {
    const struct elf_file *file;
    uint64_t address;
    uint64_t target; /* of a direct jump or call; else 0 */
    uint64_t slot;   /* from which an indirect one reads its target, if that is fixed; else 0 */
    enum control_flow control;
    unsigned condition;
    unsigned writes; /* registers */
    uint8_t length;
    bool is_brief; /* it uses only registers and the stack, so no time can hide in it */
    bool can_probe;
    bool is_emulated; /* by the kernel when it is probed; any other is single-stepped */
    bool is_switch;
    bool checks_canary; /* the stack protector's branch */
    bool is_first;      /* of its function */
    bool is_target;     /* of a direct jump in its function */
};

struct decoded_function {
    const struct elf_file *file;
    uint64_t start, size;
    size_t first, count; /* of the instructions */
};

/* Empty when zeroed. */
struct decoded_code {
    ARRAY(struct instruction) instructions;
    ARRAY(struct decoded_function) functions; /* and cold parts of functions */
};

bool instruction_decode(struct instruction *out, const struct elf_file *file, uint64_t address);

/* Adds the function that holds an address, unless it is there. False if it cannot be decoded. */
bool decoded_code_add(struct decoded_code *code, const struct elf_file *file, uint64_t address);

/* These give what holds an address, or NULL. The results last until the next addition. */
const struct decoded_function *decoded_function_at(const struct decoded_code *code,
                                                   const struct elf_file *file, uint64_t address);
struct instruction *decoded_instruction_at(const struct decoded_code *code,
                                           const struct elf_file *file, uint64_t address);

/*
 * The emulated instruction that follows `from` at once and is reached in no other way, with no
 * write to the registers `kept` in between. If there is none, `from`.
 */
const struct instruction *next_emulated(const struct decoded_code *code,
                                        const struct instruction *from, unsigned kept);

void decoded_code_free(struct decoded_code *code);

#endif
