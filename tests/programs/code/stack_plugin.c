/* Built twice, with the same code addresses but frames of different sizes: test_stacks.py */
#include <signal.h>
#include <tracebus/bus.h>
#include <unistd.h>

#ifndef FRAME_SIZE
#define FRAME_SIZE 1000
#endif

void entry(void);

__attribute__((noinline)) static void roomy(void)
{
    volatile char room[FRAME_SIZE];
    room[0] = 1;
    TBUS_STACK("here");
    room[1] = room[0];
}

void entry(void)
{
    tbus_open(NULL);
    roomy();
#ifdef REQUEST
    /* The handler of the copy that was loaded before must be gone. */
    struct sigaction before;
    if (sigaction(SIGUSR2, NULL, &before) != 0 || before.sa_handler != SIG_DFL ||
        tbus_request_stack(gettid(), SIGUSR2) != 0)
        _exit(1);
#endif
    tbus_close();
}
