/* The bus's clock, for programs that time things themselves. */
#include "libbus/state.h"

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
