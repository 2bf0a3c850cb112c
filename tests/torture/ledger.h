/* Each thread's own count of its events, in a file that outlives it, and what those events hold. */
#ifndef TESTS_TORTURE_LEDGER_H
#define TESTS_TORTURE_LEDGER_H

#include <err.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    MAX_ACCOUNTS = 1 << 22,
    MAX_TEXT = 3000,
};

/* A thread is named after the number of its account. */
struct account {
    _Atomic uint64_t emitted; /* calls that have returned */
    uint32_t pid;
    _Atomic uint32_t finished; /* so no further event can be under way */
};

struct ledger {
    _Atomic uint32_t count;
    struct account accounts[MAX_ACCOUNTS];
};

static inline struct ledger *ledger_map(const char *path)
{
    int fd = open(path, O_RDWR | O_CREAT, 0600);
    struct ledger *ledger = MAP_FAILED;
    if (fd >= 0 && ftruncate(fd, sizeof *ledger) == 0)
        ledger = mmap(NULL, sizeof *ledger, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (ledger == MAP_FAILED)
        err(2, "%s", path);
    close(fd);
    return ledger;
}

static inline uint64_t scramble(uint64_t bits)
{
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

/* Event `n` of an account carries this, so that a torn or misplaced record shows. */
static inline uint64_t seal_of(uint32_t account, uint64_t n)
{
    return scramble(((uint64_t)account + 1) << 40 | n);
}

/* Most events take one record, some a few, and the odd one a hundred. Returns the text's size. */
static inline size_t text_of(uint64_t seal, char text[MAX_TEXT])
{
    size_t size = seal % 8 ? 0 : (seal >> 8) % (seal % 512 ? 90 : MAX_TEXT);
    for (size_t i = 0; i < size; i++)
        text[i] = (char)((seal >> i % 57) + i);
    return size;
}

#endif
