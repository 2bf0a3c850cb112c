#include "common/ticks.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    SAMPLE_ATTEMPTS = 4
};

/* There and back, so that every clock's mean falls in the middle, however slow the readings. */
static void read_clocks(struct clock_sample *sample)
{
    static const clockid_t ids[CLOCK_COUNT] = {[COLUMN_MONOTONIC] = CLOCK_MONOTONIC,
                                               [COLUMN_RAW] = CLOCK_MONOTONIC_RAW,
                                               [COLUMN_BOOT] = CLOCK_BOOTTIME,
                                               [COLUMN_REAL] = CLOCK_REALTIME};
    for (int column = COLUMN_MONOTONIC; column <= COLUMN_REAL; column++)
        sample->at[column] = tbus_clock_ns(ids[column]);
    for (int column = COLUMN_BOOT; column >= COLUMN_MONOTONIC; column--)
        sample->at[column] += (tbus_clock_ns(ids[column]) - sample->at[column]) / 2;
}

/* Keeps the narrowest bracket, which is the attempt that no interrupt or cache miss stretched. */
struct clock_sample tbus_clock_sample(void)
{
    struct clock_sample best = {0};
    uint64_t narrowest = UINT64_MAX;
    for (int attempt = 0; attempt < SAMPLE_ATTEMPTS; attempt++) {
        struct clock_sample sample;
        uint64_t before = tbus_counter_ordered();
        read_clocks(&sample);
        uint64_t width = tbus_counter_ordered() - before;
        sample.at[COLUMN_TICKS] = (int64_t)(before + width / 2);
        if (width <= narrowest) {
            narrowest = width;
            best = sample;
        }
    }
    return best;
}

/* Leaves the zeroed `text` empty if there is no such file. */
static void read_start_of(const char *path, char *text, size_t size)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    if (read(fd, text, size - 1) < 0)
        text[0] = '\0';
    close(fd);
}

int64_t tbus_time_namespace_offset(void)
{
    char text[64] = ""; /* "monotonic SECONDS NANOSECONDS" comes first */
    read_start_of("/proc/self/timens_offsets", text, sizeof text);
    char *rest = text + strcspn(text, " ");
    int64_t seconds = strtoll(rest, &rest, 10);
    return seconds * SECOND + strtoll(rest, NULL, 10);
}

bool tbus_counter_is_trusted(void)
{
    char name[32] = "";
    read_start_of("/sys/devices/system/clocksource/clocksource0/current_clocksource", name,
                  sizeof name);
    return strcmp(name, "tsc\n") == 0 || strcmp(name, "arch_sys_counter\n") == 0;
}
