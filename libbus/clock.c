/* The bus's clock, for programs that time things themselves. */
#include <sys/syscall.h>

#include "libbus/state.h"

enum {
    MAX_CLOCK_DEPTH = 3
};

uint64_t tbus_read_monotonic(void)
{
    struct tbus_writer *self = tbus_writer();
    struct timespec now = {0};
    uint8_t depth = self->clock_depth++;
    /* A traced clock_gettime() emits an event, which reads the clock again. */
    if (depth < MAX_CLOCK_DEPTH)
        clock_gettime(CLOCK_MONOTONIC, &now);
    else
        tbus_raw_syscall(SYS_clock_gettime, CLOCK_MONOTONIC, (long)&now, 0, 0);
    self->clock_depth = depth;
    return (uint64_t)(now.tv_sec * SECOND + now.tv_nsec);
}

uint64_t tbus_now(void)
{
    return tbus_read_clock();
}

/* The rate is measured since the region was made; a millisecond gives it to 100 ppm. */
uint64_t tbus_ticks(uint64_t nanoseconds)
{
    const struct clock_sample *opened = &tbus_program.opened;
    if (tbus_program.monotonic || opened->at[COLUMN_RAW] == 0)
        return nanoseconds;
    struct clock_sample now;
    do {
        now = tbus_clock_sample();
    } while ((uint64_t)(now.at[COLUMN_RAW] - opened->at[COLUMN_RAW]) < MILLISECOND);
    uint64_t ticks = (uint64_t)(now.at[COLUMN_TICKS] - opened->at[COLUMN_TICKS]);
    return (uint64_t)((unsigned __int128)nanoseconds * ticks /
                      (uint64_t)(now.at[COLUMN_RAW] - opened->at[COLUMN_RAW]));
}
