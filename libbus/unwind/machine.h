/* What following a stack needs to know of the CPU. */
#ifndef LIBBUS_UNWIND_MACHINE_H
#define LIBBUS_UNWIND_MACHINE_H

#include <stdbool.h>
#include <stdint.h>
#include <ucontext.h>

/* Enough of a frame to find its caller. */
struct tbus_registers {
    uintptr_t pc, sp, fp;
    uintptr_t link; /* the return address, where it is still in a register */
};

#if defined(__x86_64__)

enum {
    TBUS_DWARF_FP = 6,
    TBUS_DWARF_SP = 7,
    TBUS_DWARF_RETURN = 16,
    TBUS_CONTEXT_OFFSET = 0, /* of the ucontext_t, from the stack pointer as a handler returns */
    TBUS_FP_TELLS_SP = true, /* a frame's saved fp and return address are its topmost words */
};

#define TBUS_SIGRETURN_CODE UINT64_C(0x0f0000000fc0c748) /* mov $15, %rax; syscall */

static inline __attribute__((always_inline)) void tbus_read_registers(struct tbus_registers *to)
{
    __asm__ volatile("mov %%rbp, %2; mov %%rsp, %1; lea 0(%%rip), %0"
                     : "=r"(to->pc), "=r"(to->sp), "=r"(to->fp));
}

static inline struct tbus_registers tbus_registers_of(const ucontext_t *context)
{
    const greg_t *saved = context->uc_mcontext.gregs;
    return (struct tbus_registers){(uintptr_t)saved[REG_RIP], (uintptr_t)saved[REG_RSP],
                                   (uintptr_t)saved[REG_RBP]};
}

/* Whether the last of these eight bytes of code may be the last of a call. */
static inline bool tbus_ends_with_call(const uint8_t code[8])
{
    bool call = code[8 - 5] == 0xe8;
    for (int size = 2; size <= 7; size++)
        call |= code[8 - size] == 0xff && (code[9 - size] & 0x38) == 0x10;
    return call;
}

#elif defined(__aarch64__)

enum {
    TBUS_DWARF_FP = 29,
    TBUS_DWARF_RETURN = 30,
    TBUS_DWARF_SP = 31,
    TBUS_CONTEXT_OFFSET = 128,
    TBUS_FP_TELLS_SP = false,
};

#define TBUS_SIGRETURN_CODE UINT64_C(0xd4000001d2801168) /* mov x8, #139; svc #0 */

static inline __attribute__((always_inline)) void tbus_read_registers(struct tbus_registers *to)
{
    __asm__ volatile("mov %2, x29; mov %1, sp; adr %0, ."
                     : "=r"(to->pc), "=r"(to->sp), "=r"(to->fp));
}

static inline struct tbus_registers tbus_registers_of(const ucontext_t *context)
{
    const mcontext_t *saved = &context->uc_mcontext;
    return (struct tbus_registers){saved->pc, saved->sp, saved->regs[29], saved->regs[30]};
}

static inline bool tbus_ends_with_call(const uint8_t code[8])
{
    uint32_t last;
    __builtin_memcpy(&last, code + 4, sizeof last);
    return last >> 26 == 0x25 || (last & 0xfefff000) == 0xd63f0000; /* bl; blr, signed or not */
}

#endif

/* A return address as the stack holds it may be signed, in however many bits addresses leave. */
static inline uintptr_t tbus_plain_address(uintptr_t saved)
{
#if defined(__aarch64__)
    register uintptr_t link __asm__("x30") = saved;
    __asm__("hint #7" : "+r"(link)); /* xpaclri, which does nothing on a CPU that cannot sign */
    saved = link;
#endif
    return saved;
}

/* False for a return address that was planted, as at a coroutine's base. Reads only that page. */
static inline bool tbus_returns_from_call(uintptr_t address)
{
    return address % 4096 < 8 || tbus_ends_with_call((const uint8_t *)address - 8);
}

/* Whether a function with this return address is a signal handler. Reads only that page. */
static inline bool tbus_returns_from_signal(uintptr_t address)
{
    uint64_t code = 0;
    if (address % 4096 <= 4096 - sizeof code)
        __builtin_memcpy(&code, (const void *)address, sizeof code);
    return code == TBUS_SIGRETURN_CODE;
}

#endif
