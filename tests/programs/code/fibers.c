/* Two fibers that run the same functions and switch straight to each other: test_functions.py */
#include <stdlib.h>
#include <ucontext.h>

#ifdef __clang__
#define TRACED __attribute__((noinline, used)) static
#else
#define TRACED __attribute__((noipa)) static
#endif

enum {
    FIBER_STACK_SIZE = 1 << 16
};

static ucontext_t scheduler, fibers[2];
static volatile int sink;

TRACED void leaf(void)
{
    sink++;
}

TRACED void yield(int self)
{
    swapcontext(&fibers[self], &fibers[!self]);
    sink++;
}

TRACED void fetch(int self)
{
    yield(self);
    leaf();
    sink++;
}

TRACED void resume(void)
{
    swapcontext(&scheduler, &fibers[0]);
    sink++;
}

/* The argument says which fiber has the higher stack. Fiber 0 returns, and fiber 1 never does. */
int main(int argc, char **argv)
{
    static char stacks[2][FIBER_STACK_SIZE];
    for (int i = 0; i < 2; i++) {
        getcontext(&fibers[i]);
        fibers[i].uc_stack.ss_sp = stacks[i == strtol(argv[1], NULL, 10)];
        fibers[i].uc_stack.ss_size = FIBER_STACK_SIZE;
        fibers[i].uc_link = &scheduler;
        makecontext(&fibers[i], (void (*)(void))fetch, 1, i);
    }
    resume();
    return sink != 4;
}
