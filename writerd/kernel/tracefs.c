#include "writerd/kernel/tracefs.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#include "writerd/kernel/procfs.h"

static int mount_detached(void)
{
    int context = fsopen("tracefs", FSOPEN_CLOEXEC);
    if (context < 0)
        return -errno;
    bool made = fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0;
    int root = made ? fsmount(context, FSMOUNT_CLOEXEC, 0) : -1;
    root = root < 0 ? -errno : root;
    close(context);
    return root;
}

int tracefs_open(void)
{
    int root = mount_detached();
    if (root >= 0 || faccessat(AT_FDCWD, "/sys/kernel/tracing/events", X_OK, AT_EACCESS) != 0)
        return root;
    root = open("/sys/kernel/tracing", O_PATH | O_CLOEXEC);
    return root < 0 ? -errno : root;
}

/* Returns the number after the first `label` that follows `anchor` in the event's format. */
static int find_in_format(int tracefs, const char *event, const char *anchor, const char *label)
{
    char path[512], format[8192];
    snprintf(path, sizeof path, "events/%s/format", event);
    if (!read_text_at(tracefs, path, format, sizeof format))
        return -ENOENT;
    const char *at = strstr(format, anchor);
    at = at ? strstr(at, label) : NULL;
    return at ? (int)strtol(at + strlen(label), NULL, 10) : -ENOENT;
}

int tracefs_event_id(int tracefs, const char *event)
{
    return find_in_format(tracefs, event, "\nID: ", "\nID: ");
}

int tracefs_field_offset(int tracefs, const char *event, const char *field)
{
    char declaration[128];
    snprintf(declaration, sizeof declaration, " %s;", field);
    return find_in_format(tracefs, event, declaration, "offset:");
}
