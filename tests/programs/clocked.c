/*
 * clocked bracket COUNT PAUSE_US   marks between two readings of each of the kernel's clocks
 * clocked messages COUNT           flows to and fro between two processes, through shared memory
 * clocked faults COUNT             page faults, for perf to stamp, each in a span
 */
#include <linux/futex.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <tracebus/bus.h>
#include <unistd.h>

#include "common/ticks.h"

enum {
    WINDOW = 512, /* messages under way, so that two processes on one busy CPU still get on */
    SPINS = 2000,
};

static void bracket(const char *name, clockid_t clock)
{
    int64_t before = tbus_clock_ns(clock);
    TBUS_MARK("between");
    int64_t after = tbus_clock_ns(clock);
    TBUS_MARK("readings", TBUS_STR("clock", name), TBUS_I64("before", before),
              TBUS_I64("after", after));
}

static void bracket_all(long count, useconds_t pause)
{
    for (long i = 0; i < count; i++) {
        /* The first is cold, and so loose. */
        for (int again = 0; again < 2; again++) {
            bracket("mono", CLOCK_MONOTONIC);
            bracket("raw", CLOCK_MONOTONIC_RAW);
            bracket("boot", CLOCK_BOOTTIME);
            bracket("real", CLOCK_REALTIME);
        }
        if (pause)
            usleep(pause);
    }
}

static void fault(long count)
{
    size_t size = (size_t)getpagesize();
    for (long i = 0; i < count; i++) {
        volatile char *page =
            mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        TBUS_BEGIN("fault", TBUS_U64("page", (uintptr_t)page));
        *page = 1;
        TBUS_END("fault");
        usleep(100);
    }
}

/* The count of messages sent one way. */
struct channel {
    _Alignas(128) _Atomic uint32_t sent;
    _Atomic uint32_t sleeping;
};

static void send_message(struct channel *channel, uint32_t number, uint64_t id)
{
    TBUS_FLOW_BEGIN("message", id);
    atomic_store(&channel->sent, number);
    if (atomic_load(&channel->sleeping))
        syscall(SYS_futex, &channel->sent, FUTEX_WAKE, 1, NULL, NULL, 0);
}

/* Spins first: only a receiver that is waiting on another CPU can catch the clock out. */
static void receive_message(struct channel *channel, uint32_t number, uint64_t id)
{
    for (int spins = 0; atomic_load(&channel->sent) < number; spins++) {
        if (spins < SPINS)
            continue;
        atomic_store(&channel->sleeping, 1);
        syscall(SYS_futex, &channel->sent, FUTEX_WAIT, number - 1, NULL, NULL, 0);
        atomic_store(&channel->sleeping, 0);
    }
    TBUS_FLOW_END("message", id);
}

/* The parent's messages have even ids, and the child's answers odd ones. */
static int exchange(uint32_t each_way)
{
    struct channel *ways =
        mmap(NULL, 2 * sizeof *ways, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (fork() == 0) {
        for (uint32_t n = 1; n <= each_way; n++) {
            receive_message(&ways[0], n, 2 * (uint64_t)n);
            send_message(&ways[1], n, 2 * (uint64_t)n + 1);
        }
        return 0;
    }
    for (uint32_t sent = 0, answered = 0; answered < each_way;) {
        if (sent < each_way && sent - answered < WINDOW && atomic_load(&ways[1].sent) == answered) {
            sent++;
            send_message(&ways[0], sent, 2 * (uint64_t)sent);
        } else {
            answered++;
            receive_message(&ways[1], answered, 2 * (uint64_t)answered + 1);
        }
    }
    int status = 1;
    wait(&status);
    return status != 0;
}

int main(int argc, char **argv)
{
    if (argc < 3 || tbus_open(NULL) != 0)
        return 1;
    long count = strtol(argv[2], NULL, 10);
    if (strcmp(argv[1], "messages") == 0)
        return exchange((uint32_t)count / 2);
    if (strcmp(argv[1], "faults") == 0)
        fault(count);
    else
        bracket_all(count, argc > 3 ? (useconds_t)strtol(argv[3], NULL, 10) : 0);
    return 0;
}
