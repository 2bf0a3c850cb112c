/* C whose functions end in awkward ways, for --span. Each mode prints its result. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Not static, or the compiler may change their arguments. */
#ifdef __clang__
#pragma clang diagnostic ignored "-Wmissing-prototypes"
#endif
#define PROBED __attribute__((noinline, used))

#define FUNCTION(name, body)                                              \
    __asm__(".text\n.globl " #name "\n.type " #name ", @function\n" #name \
            ":\n.cfi_startproc\n" body "\n.cfi_endproc\n.size " #name ", . - " #name)

static volatile long sum;

/* Coroutines with no library: saves the registers and the stack pointer, and loads another's. */
void switch_stacks(void **from, void *to);
FUNCTION(switch_stacks, "push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15\n"
                        "mov %rsp, (%rdi); mov %rsi, %rsp\n"
                        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx; ret");

static void *scheduler, *fibers[2];

PROBED void suspend(int fiber)
{
    switch_stacks(&fibers[fiber], scheduler);
    sum = 10 * sum + fiber + 1;
}

static void first_fiber(void)
{
    suspend(0);
    sum += 5;
    switch_stacks(&fibers[0], scheduler);
}

static void second_fiber(void)
{
    suspend(1);
    sum *= 3;
    switch_stacks(&fibers[1], scheduler);
}

static void run_fibers(void)
{
    static _Alignas(16) void *stacks[2][4096];
    stacks[0][4094] = (void *)first_fiber;
    stacks[1][4094] = (void *)second_fiber;
    for (int i = 0; i < 2; i++)
        fibers[i] = &stacks[i][4094 - 6];
    for (int turn = 0; turn < 4; turn++)
        switch_stacks(&scheduler, fibers[turn % 2]);
}

PROBED void relay(void (*function)(int), int value)
{
    function(value);
    sum++;
}

/* These end in jumps: to anywhere, to a function that has other callers, and to free(). */
PROBED void dispatch(void (*function)(int), int value)
{
    function(value);
}

PROBED void dispatch_too(void (*function)(int), int value)
{
    function(value + 1);
}

PROBED void common(int microseconds)
{
    usleep((unsigned)microseconds);
    sum++;
}

PROBED void delegate(int microseconds)
{
    common(microseconds + 1);
}

PROBED void release(void *memory)
{
    sum++;
    free(memory);
}

static void run_tail_calls(int microseconds)
{
    void (*volatile function)(int) = common;
    void (*volatile dispatcher)(void (*)(int), int) = dispatch_too;
    void (*volatile releaser)(void *) = release;
    dispatch(function, microseconds);
    delegate(microseconds);
    dispatch_too(function, 0);
    dispatcher(function, 0);
    releaser(malloc(1));
    /* A probe in it would slow its other callers. */
    for (int i = 0; i < 32; i++)
        sum += ((volatile unsigned char *)common)[i];
}

/*
 * choose() calls inner() as often as it is told, but at most twice. Both of its branches lead to
 * its epilogue, and inner() returns to the second. count_down() has only a loop before its ret.
 */
long choose(long calls), count_down(long turns);
extern const volatile unsigned char choose_ret, inner_ret, count_down_branch;
FUNCTION(inner, "mov %rdi, sum(%rip); lea -1(%rdi), %rax; inner_ret: ret");
FUNCTION(choose, "push %rbx; .cfi_def_cfa_offset 16; test %rdi, %rdi; jle 1f\n"
                 "call inner; cmp $0, %rax; jbe 1f; mov %rax, %rdi; call inner; jmp 1f\n"
                 "1: mov $7, %eax; pop %rbx; .cfi_def_cfa_offset 8; choose_ret: ret");
FUNCTION(count_down, "push %rbx; .cfi_def_cfa_offset 16; 1: dec %rdi; count_down_branch: jg 1b\n"
                     "pop %rbx; .cfi_def_cfa_offset 8; ret");

static void run_branches(void)
{
    long (*volatile chooser)(long) = choose, (*volatile counter)(long) = count_down;
    for (long calls = -1; calls <= 2; calls++)
        chooser(calls);
    counter(3);
}

int main(int argc, char **argv)
{
    if (strcmp(argv[1], "fibers") == 0) {
        run_fibers();
    } else if (strcmp(argv[1], "plugin") == 0) {
        void *throw_through = dlsym(dlopen(getenv("PLUGIN"), RTLD_NOW), "throw_through");
        sum += ((int (*)(void (*)(void (*)(int), int)))throw_through)(relay);
    } else if (strcmp(argv[1], "tails") == 0) {
        run_tail_calls(20000 + argc);
    } else {
        run_branches();
        /* Places at which a probe would be costly. */
        if (argc > 2)
            printf("%x %x %x\n", choose_ret, inner_ret, count_down_branch);
    }
    printf("%ld\n", sum);
}
