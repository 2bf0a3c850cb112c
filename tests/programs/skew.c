/*
 * Preloaded, it bends the kernel's clocks. The file $SKEW holds 64-bit numbers: a drift in parts
 * per million for all but the raw clock, then nanoseconds to add to each clock by its id.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "common/ticks.h"

static const volatile struct {
    int64_t drift;
    int64_t offsets[CLOCK_BOOTTIME + 1];
} * skew;

static int (*true_time)(clockid_t, struct timespec *);

__attribute__((constructor)) static void map_skew(void)
{
    const char *path = getenv("SKEW");
    int fd = path ? open(path, O_RDONLY) : -1;
    skew = mmap(NULL, sizeof *skew, PROT_READ, MAP_SHARED, fd, 0);
    close(fd);
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved */
int clock_gettime(clockid_t clock, struct timespec *now)
{
    if (!true_time)
        true_time = dlsym(RTLD_NEXT, "clock_gettime");
    int result = true_time(clock, now);
    if (!skew || clock < 0 || clock > CLOCK_BOOTTIME)
        return result;
    struct timespec steady = *now;
    if (clock != CLOCK_MONOTONIC)
        true_time(CLOCK_MONOTONIC, &steady);
    int64_t time = now->tv_sec * SECOND + now->tv_nsec + skew->offsets[clock];
    if (clock != CLOCK_MONOTONIC_RAW)
        time += (steady.tv_sec * 1000000 + steady.tv_nsec / 1000) * skew->drift / 1000;
    *now = (struct timespec){time / SECOND, time % SECOND};
    return result;
}
