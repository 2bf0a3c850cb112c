#include "writerd/notify.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/message.h"

static char *manager;

void notify_prepare(void)
{
    const char *name = getenv("NOTIFY_SOCKET");
    manager = name && *name ? xstrdup(name) : NULL;
    unsetenv("NOTIFY_SOCKET");
}

static int send_state(const char *state)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t size = strlen(manager);
    if ((*manager != '/' && *manager != '@') || size > sizeof address.sun_path)
        return -EINVAL;
    memcpy(address.sun_path, manager, size);
    if (*manager == '@')
        address.sun_path[0] = '\0'; /* the abstract namespace */

    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    ssize_t sent = sendto(fd, state, strlen(state), 0, (const struct sockaddr *)&address,
                          (socklen_t)(offsetof(struct sockaddr_un, sun_path) + size));
    int error = sent < 0 ? -errno : 0;
    close(fd);
    return error;
}

void notify_manager(const char *state)
{
    int error = manager ? send_state(state) : 0;
    if (error)
        say("cannot send %s to '%s': %s; correct NOTIFY_SOCKET, or unset it", state, manager,
            strerror(-error));
}
