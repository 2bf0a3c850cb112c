/* Sockets and processes. */
#include <err.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <tracebus/bus.h>
#include <unistd.h>

#include "service.h"

void connect_pair(int *one_end, int *other_end)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) < 0)
        err(1, "socketpair");
    *one_end = ends[0];
    *other_end = ends[1];
}

void send_message(int socket, const struct message *message)
{
    if (send(socket, message, sizeof *message, 0) < 0)
        err(1, "send");
}

bool receive_message(int socket, struct message *message)
{
    ssize_t size = recv(socket, message, sizeof *message, 0);
    if (size < 0)
        err(1, "recv");
    return size > 0;
}

void trace_as(const char *name)
{
    tbus_open(&(struct tbus_options){.size = sizeof(struct tbus_options), .name = name});
    tbus_thread_open("main");
}

bool fork_as(const char *name)
{
    pid_t child = fork();
    if (child < 0)
        err(1, "fork");
    /* A child is traced anyway. This only gives it a name of its own. */
    if (child == 0)
        trace_as(name);
    return child == 0;
}

bool wait_for_children(void)
{
    bool succeeded = true;
    for (int status; wait(&status) > 0;)
        succeeded &= status == 0;
    return succeeded;
}
