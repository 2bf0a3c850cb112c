/* writerd's hold on the bus: the only one to drain it, and the one to set its defaults. */
#ifndef WRITERD_HOST_H
#define WRITERD_HOST_H

#include "writerd/roster.h"
#include "writerd/settings.h"

struct host {
    const struct settings *settings;
    gid_t group;
    struct tbus_bus bus;
    int fd;
    /* Control objects whose names were removed. Older producers still map them. */
    ARRAY(struct tbus_control *) orphans;
};

/* Exits with a message if the bus cannot be had. */
void host_open(struct host *host, const struct settings *settings, gid_t group);

/* Publishes the settings, and that writerd is alive. */
void host_announce(struct host *host);

/* If the control object has been removed, takes a new one. Returns whether it did. */
bool host_renew(struct host *host);

/* Removes the control object too, unless a process, a region or a setting still needs it. */
void host_close(struct host *host);

#endif
