/* Preloaded into a real server, it traces that server's requests and its reads, writes and waits.
 */
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <tracebus/bus.h>
#include <unistd.h>

enum {
    SHOWN_BYTES = 40
};

__attribute__((constructor)) static void open_bus(void)
{
    tbus_open(NULL);
}

ssize_t read(int fd, void *buffer, size_t size)
{
    TBUS_SCOPE("read", TBUS_I64("fd", fd), TBUS_U64("room", size), TBUS_PTR("buffer", buffer));
    ssize_t got = syscall(SYS_read, fd, buffer, size);
    if (got > 0)
        TBUS_ASYNC_BEGIN(
            "request", (uint64_t)fd, TBUS_I64("size", got),
            TBUS_BYTES("start", buffer, got < SHOWN_BYTES ? (size_t)got : SHOWN_BYTES));
    return got;
}

ssize_t write(int fd, const void *buffer, size_t size)
{
    TBUS_SCOPE("write", TBUS_I64("fd", fd), TBUS_U64("size", size));
    ssize_t written = syscall(SYS_write, fd, buffer, size);
    TBUS_ASYNC_END("request", (uint64_t)fd);
    return written;
}

int epoll_wait(int fd, struct epoll_event *events, int room, int timeout)
{
    TBUS_SCOPE("wait", TBUS_I64("timeout", timeout));
    int ready = epoll_pwait(fd, events, room, timeout, NULL);
    TBUS_COUNTER("ready", ready);
    return ready;
}
