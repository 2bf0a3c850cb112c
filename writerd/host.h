/* writerd's hold on the bus: the only one to drain it, and the one to set its defaults. */
#ifndef WRITERD_HOST_H
#define WRITERD_HOST_H

#include "writerd/producer_set.h"
#include "writerd/settings.h"

/* A control object whose name was removed. Older producers still map it. */
struct orphan {
    struct tbus_control *control;
    uint64_t triggers_counted;
};

struct host {
    const struct settings *settings;
    gid_t group;
    bool owns_bus;
    struct tbus_bus bus;
    int fd;
    uint64_t triggers_counted;
    uint64_t ticks_per_second; /* for --trigger-slow; set it before host_announce() */
    const char *dir;           /* likewise, for the commands */
    bool keeps_history;        /* likewise: the rings are to overwrite */
    ARRAY(struct orphan) orphans;
};

/* Exits with a message if the bus cannot be had. */
void host_open(struct host *host, const struct settings *settings, bool owns_bus, gid_t group);

/* Locks the filter and copies it, or exits with a message. */
void host_edit_filter(const struct host *host, struct tbus_filter *filter);

/* Publishes the settings, and that writerd is alive. */
void host_announce(struct host *host);

/* If the control object has been removed, takes a new one. Returns whether it did. */
bool host_renew(struct host *host);

void host_trigger(const struct host *host);

/* Returns how many triggers wait for an answer. Meanwhile, overwriting rings hold their past. */
uint64_t host_count_triggers(struct host *host);

/* Answers those that were last counted. */
void host_serve_triggers(const struct host *host);

/* Removes the control object too, unless a process, a region or a setting still needs it. */
void host_close(struct host *host);

#endif
