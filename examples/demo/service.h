/*
 * A spelling service in five processes:
 *
 *     clients (4 threads) -- frontend -- worker-0, worker-1, worker-2
 *
 * Clients check words and teach the service new ones. The front end routes each word to the worker
 * that owns its first letter. Every request carries a flow id, which each hop repeats in its own
 * events: that is all it takes to follow one request through the trace.
 */
#ifndef DEMO_SERVICE_H
#define DEMO_SERVICE_H

#include <stdbool.h>
#include <stdint.h>

#include "dictionary.h"

enum {
    CLIENTS = 4,
    WORKERS = 3
};

enum operation {
    READY, /* sent once, by a server that has started */
    CHECK,
    LEARN
};

/* A request, and then its reply. */
struct message {
    uint64_t flow;
    enum operation operation;
    int client;
    struct word word; /* in a reply, the nearest word that is known */
    int distance;
};

/* Makes a Unix socket that keeps messages apart. */
void connect_pair(int *one_end, int *other_end);
void send_message(int socket, const struct message *message);
/* False once the other end has closed. */
bool receive_message(int socket, struct message *message);

/* Joins the bus, and shows this process under `name`. */
void trace_as(const char *name);
/* Like fork(), but returns whether this is the child, which is traced as `name`. */
bool fork_as(const char *name);
/* True if they all succeeded. */
bool wait_for_children(void);

/* Returns how many words the service corrected. */
long run_clients(const int frontend[CLIENTS], const struct dictionary *dictionary, long requests);
bool run_frontend(const int clients[CLIENTS], struct dictionary *dictionary);
void run_worker(int frontend, struct dictionary *dictionary);

#endif
