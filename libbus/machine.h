/* What following a stack needs to know of the CPU. */
#ifndef LIBBUS_MACHINE_H
#define LIBBUS_MACHINE_H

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

#endif

/* A return address as the stack holds it may be signed. */
static inline uintptr_t tbus_plain_address(uintptr_t saved)
{
#if defined(__aarch64__)
    saved &= (UINT64_C(1) << 48) - 1;
#endif
    return saved;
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
