/*
 * Preloaded into a real server, it traces that server's requests and its reads, writes and waits.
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

ssize_t read(int fd, void *buf, size_t nbytes)
{
    TBUS_SCOPE("read", TBUS_I64("fd", fd), TBUS_U64("room", nbytes), TBUS_PTR("buffer", buf));
    ssize_t got = syscall(SYS_read, fd, buf, nbytes);
    if (got > 0)
        TBUS_ASYNC_BEGIN("request", (uint64_t)fd, TBUS_I64("size", got),
                         TBUS_BYTES("start", buf, got < SHOWN_BYTES ? (size_t)got : SHOWN_BYTES));
    return got;
}

ssize_t write(int fd, const void *buf, size_t n)
{
    TBUS_SCOPE("write", TBUS_I64("fd", fd), TBUS_U64("size", n));
    ssize_t written = syscall(SYS_write, fd, buf, n);
    TBUS_ASYNC_END("request", (uint64_t)fd);
    return written;
}

int epoll_wait(int epfd, struct epoll_event *events, int maxevents, int timeout)
{
    TBUS_SCOPE("wait", TBUS_I64("timeout", timeout));
    int ready = epoll_pwait(epfd, events, maxevents, timeout, NULL);
    TBUS_COUNTER("ready", ready);
    return ready;
}
