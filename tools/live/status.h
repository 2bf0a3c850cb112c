/* What `tracebus status` has found, for each of its formats. */
#ifndef TOOLS_LIVE_STATUS_H
#define TOOLS_LIVE_STATUS_H

#include <limits.h>

#include "tools/live/live_bus.h"
#include "tools/output.h"

/* The thread that has a ring, or had it last. */
struct status_thread {
    uint32_t number, tid;
    char name[TBUS_THREAD_NAME_SIZE];
    uint64_t ring_size;
    double fill;
    uint64_t events, lost;
};

struct status_process {
    struct number_text id;
    uint32_t pid;
    const char *name, *state, *clock;
    uint64_t events, lost; /* with those of threads that have ended */
    ARRAY(struct status_thread) threads;
};

struct status_writerd {
    uint32_t pid; /* 0 if none runs */
    const char *mode, *clock, *io;
    char dir[PATH_MAX];
    uint64_t bytes_written, snapshots;
    bool flight;
};

struct status {
    const char *bus;
    char *obstacle; /* NULL while events are being recorded */
    struct status_writerd writerd;
    uint32_t collector; /* its pid, or 0 */
    struct tbus_filter filter;
    uint64_t lost; /* of processes that have no region */
    ARRAY(struct status_process) processes;
    struct live_sites sites;
    bool with_sites;
};

void status_print_json(struct output *out, const struct status *status);
void status_print_prometheus(struct output *out, const struct status *status);

#endif
