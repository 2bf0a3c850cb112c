/* A producer that keeps its own count: victim LEDGER roam SEED | count EVENTS [FAULT] */
#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <tracebus/bus.h>

#include "tests/torture/ledger.h"

enum {
    MAX_GENERATIONS = 2,
    LEAVES_THREE_RECORDS = 3768, /* of the first chunk, after a sync and the largest event */
};

static struct ledger *ledger;
static int generation;
static __thread uint32_t own;

static void open_account(void)
{
    own = atomic_fetch_add(&ledger->count, 1);
    if (own >= MAX_ACCOUNTS)
        errx(2, "the ledger is full");
    ledger->accounts[own].pid = (uint32_t)getpid();
    char name[16];
    snprintf(name, sizeof name, "%u", own);
    prctl(PR_SET_NAME, name);
}

static void emit_sealed(uint64_t n, uint64_t seal)
{
    char text[MAX_TEXT];
    size_t size = text_of(seal, text);
    if (size > 0)
        TBUS_MARK("text", TBUS_U64("n", n), TBUS_U64("seal", seal), TBUS_BYTES("text", text, size));
    else if (seal % 8 == 1)
        TBUS_BEGIN("span", TBUS_U64("n", n), TBUS_U64("seal", seal));
    else if (seal % 8 == 2)
        TBUS_END("span", TBUS_U64("n", n), TBUS_U64("seal", seal));
    else
        TBUS_MARK("plain", TBUS_U64("n", n), TBUS_U64("seal", seal));
}

static void emit(uint64_t count)
{
    _Atomic uint64_t *emitted = &ledger->accounts[own].emitted;
    for (uint64_t n = *emitted, end = n + count; n < end; n++) {
        emit_sealed(n, seal_of(own, n));
        atomic_store_explicit(emitted, n + 1, memory_order_release);
    }
}

static uint64_t roll(uint64_t *dice)
{
    return *dice = scramble(*dice + 1);
}

static void *roam(void *seed);

static void branch_out(uint64_t dice)
{
    pthread_t thread;
    void *seed = (void *)(uintptr_t)~dice;
    if (dice % 16 < 3 && pthread_create(&thread, NULL, roam, seed) == 0) {
        pthread_detach(thread);
    } else if (dice % 64 == 3 && generation < MAX_GENERATIONS && fork() == 0) {
        generation++;
        roam(seed);
        _exit(0);
    }
}

/* Bursts, pauses, threads and children. On average a thread starts less than one other. */
static void wander(uint64_t *dice)
{
    /* The odd burst is more than a new ring holds, so that it grows. */
    uint32_t largest = roll(dice) % 16 ? 10 : 15;
    emit(1U << roll(dice) % largest);
    branch_out(roll(dice));
    if (roll(dice) % 2)
        usleep(roll(dice) % 4000);
}

static void *roam(void *seed)
{
    open_account();
    uint64_t dice = (uintptr_t)seed;
    do {
        wander(&dice);
    } while (roll(&dice) % 4);
    ledger->accounts[own].finished = true;
    return NULL;
}

static void emit_watched(size_t padding)
{
    static const char zeros[TBUS_MAX_EVENT_SIZE];
    _Atomic uint64_t *n = &ledger->accounts[own].emitted;
    if (padding)
        TBUS_MARK("w", TBUS_U64("n", *n), TBUS_U64("seal", seal_of(own, *n)),
                  TBUS_BYTES("padding", zeros, padding));
    else
        TBUS_MARK("w", TBUS_U64("n", *n), TBUS_U64("seal", seal_of(own, *n)));
    ++*n;
}

/* The killer steps through this: a new site, the shortest path, and a 32K ring's next chunk. */
void watched_events(void);
__attribute__((noinline)) void watched_events(void)
{
    emit_watched(0);
    emit_watched(0);
    emit_watched(40);
}

/* What a broken tracebus would do, for the checker to catch. */
static void plant(const char *fault)
{
    uint64_t n = ledger->accounts[own].emitted;
    if (strcmp(fault, "doubled") == 0) {
        emit_sealed(n - 1, seal_of(own, n - 1));
        return;
    }
    if (strcmp(fault, "torn") == 0)
        emit_sealed(n, seal_of(own, n) ^ UINT64_C(1) << 63);
    ledger->accounts[own].emitted++;
}

int main(int argc, char **argv)
{
    if (argc < 4)
        errx(2, "usage: victim LEDGER roam SEED | count EVENTS [doubled|torn|missing]");
    ledger = ledger_map(argv[1]);
    uint64_t number = strtoull(argv[3], NULL, 10);
    open_account();
    int error = tbus_open(NULL);
    /* The bus is full, so it is not on it, and it waits to be killed like the others. */
    while (error == -ENOSPC && strcmp(argv[2], "roam") == 0)
        pause();
    if (error)
        errx(1, "tbus_open: %s", strerror(-error));
    while (strcmp(argv[2], "roam") == 0)
        wander(&number);
    emit(number);
    emit_watched(TBUS_MAX_EVENT_SIZE);
    emit_watched(LEAVES_THREE_RECORDS);
    watched_events();
    if (argc > 4)
        plant(argv[4]);
    ledger->accounts[own].finished = true;
    return 0;
}
