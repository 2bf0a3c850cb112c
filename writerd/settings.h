/* writerd's command line. `tracebus record` takes the same options and passes them on. */
#ifndef WRITERD_SETTINGS_H
#define WRITERD_SETTINGS_H

#include <tracebus/bus.h>

#include "common/alloc.h"
#include "common/options.h"
#include "shm/layout.h"

enum io_choice {
    IO_AUTO = 1,
    IO_URING,
    IO_PWRITE,
};

enum compression {
    COMPRESS_NONE = 1,
    COMPRESS_ZSTD,
};

/* The values of an option that may be repeated. */
struct text_list {
    ARRAY(const char *) texts;
};

struct settings {
    /* daemon_options */
    const char *dir;
    const char *bus;
    const char *ready_fd;
    bool once;
    bool transient;
    bool collect;
    uint64_t attach; /* a pid, or 0 */

    /* writerd_options */
    const char *group;
    uint64_t segment_size;
    int64_t segment_age;
    uint64_t keep_size;
    int64_t keep_age;
    uint64_t keep_free;
    bool chose_keep_free;
    const char *on_rotate;
    int64_t sync_interval;
    uint64_t ring_size;
    enum tbus_on_full on_full;
    bool flight;
    struct tbus_slow_rule trigger_slow[TBUS_MAX_SLOW_RULES];
    int64_t trigger_after;
    struct tbus_slow_rule keep_slow[TBUS_MAX_SLOW_RULES];
    const char *enable;
    bool sched;
    bool causes;
    uint64_t sample_rate;
    struct text_list spans;
    struct text_list span_files;
    struct kernel_extension *probes; /* which writerd makes of those two; or NULL */
    enum tbus_clock_source clock;
    enum io_choice io;
    enum compression compress;
    uint64_t threads;
    const char *cpus;
};

/* Where and for how long writerd runs: `tracebus record` decides these itself. */
extern const struct option_spec daemon_options[];

/* How it records. */
extern const struct option_spec writerd_options[];

/* Fills in the defaults, and exits with a message if a value is out of bounds. */
void settings_complete(struct settings *settings);

/* Whether it runs as a service, and not for one job that somebody waits for. */
static inline bool settings_stay(const struct settings *settings)
{
    return !settings->once && !settings->transient && !settings->collect;
}

#endif
