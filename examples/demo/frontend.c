/* The front end starts the workers, then carries requests to them and replies back. */
#include <err.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <tracebus/bus.h>
#include <unistd.h>

#include "service.h"

struct frontend {
    struct pollfd peers[CLIENTS + WORKERS]; /* the clients come first */
    int in_flight;
};

static void close_peers(const struct frontend *frontend, int count)
{
    for (int i = 0; i < count; i++)
        close(frontend->peers[i].fd);
}

static void start_worker(struct frontend *frontend, int number, struct dictionary *dictionary)
{
    char name[32];
    snprintf(name, sizeof name, "worker-%d", number);
    int ours, theirs;
    connect_pair(&ours, &theirs);
    frontend->peers[CLIENTS + number] = (struct pollfd){ours, POLLIN};
    if (fork_as(name)) {
        close_peers(frontend, CLIENTS + number + 1);
        run_worker(theirs, dictionary);
        exit(0);
    }
    close(theirs);
    if (!receive_message(ours, &(struct message){0}))
        errx(1, "%s did not start", name);
}

static void route_request(struct frontend *frontend, const struct message *request)
{
    int worker = request->word.text[0] % WORKERS;
    TBUS_SCOPE("frontend.route", TBUS_I64("worker", worker));
    TBUS_FLOW_STEP("request", request->flow);
    send_message(frontend->peers[CLIENTS + worker].fd, request);
    frontend->in_flight++;
}

static void return_reply(struct frontend *frontend, const struct message *reply)
{
    TBUS_SCOPE("frontend.reply");
    TBUS_FLOW_STEP("request", reply->flow);
    send_message(frontend->peers[reply->client].fd, reply);
    frontend->in_flight--;
}

/* False once a peer has hung up, which the clients do when they have all finished. */
static bool serve(struct frontend *frontend)
{
    if (poll(frontend->peers, CLIENTS + WORKERS, -1) < 0)
        err(1, "poll");
    for (int i = 0; i < CLIENTS + WORKERS; i++) {
        struct message message;
        if (!frontend->peers[i].revents)
            continue;
        if (!receive_message(frontend->peers[i].fd, &message))
            return false;
        if (i < CLIENTS)
            route_request(frontend, &message);
        else
            return_reply(frontend, &message);
        TBUS_COUNTER("frontend.in_flight", frontend->in_flight);
    }
    return true;
}

bool run_frontend(const int clients[CLIENTS], struct dictionary *dictionary)
{
    struct frontend frontend = {0};
    for (int i = 0; i < CLIENTS; i++)
        frontend.peers[i] = (struct pollfd){clients[i], POLLIN};
    for (int i = 0; i < WORKERS; i++)
        start_worker(&frontend, i, dictionary);
    send_message(clients[0], &(struct message){.operation = READY});

    while (serve(&frontend))
        continue;
    close_peers(&frontend, CLIENTS + WORKERS);
    return wait_for_children();
}
