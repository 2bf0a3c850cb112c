#include "common/ticks.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

enum {
    SAMPLE_ATTEMPTS = 4
};

/* Keeps the narrowest bracket, which is the attempt that no interrupt or cache miss stretched. */
struct clock_sample tbus_clock_sample(void)
{
    struct clock_sample best = {0};
    uint64_t narrowest = UINT64_MAX;
    for (int attempt = 0; attempt < SAMPLE_ATTEMPTS; attempt++) {
        struct clock_sample sample;
        uint64_t before = tbus_counter_ordered();
        sample.at[COLUMN_BOOT] = tbus_clock_ns(CLOCK_BOOTTIME);
        sample.at[COLUMN_RAW] = tbus_clock_ns(CLOCK_MONOTONIC_RAW);
        sample.at[COLUMN_MONOTONIC] = tbus_clock_ns(CLOCK_MONOTONIC);
        sample.at[COLUMN_REAL] = tbus_clock_ns(CLOCK_REALTIME);
        uint64_t width = tbus_counter_ordered() - before;
        sample.at[COLUMN_TICKS] = (int64_t)(before + width / 2);
        if (width <= narrowest) {
            narrowest = width;
            best = sample;
        }
    }
    return best;
}

bool tbus_counter_is_trusted(void)
{
    char name[32] = "";
    int fd = open("/sys/devices/system/clocksource/clocksource0/current_clocksource",
                  O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t size = read(fd, name, sizeof name - 1);
    close(fd);
    return size > 0 && (strcmp(name, "tsc\n") == 0 || strcmp(name, "arch_sys_counter\n") == 0);
}
