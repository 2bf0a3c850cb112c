/* usage: demo [REQUESTS]. service.h has the map. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "service.h"

enum {
    DEFAULT_REQUESTS = 5000,
    WORDS = 400000
};

static long parse_requests(int argc, char **argv)
{
    char *end = "";
    long requests = argc > 1 ? strtol(argv[1], &end, 10) : DEFAULT_REQUESTS;
    if (argc > 2 || *end || requests < 1)
        errx(2, "give only a number of requests, such as %d", DEFAULT_REQUESTS);
    return requests;
}

static double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void close_all(const int sockets[CLIENTS])
{
    for (int i = 0; i < CLIENTS; i++)
        close(sockets[i]);
}

/* Returns once the service is ready, with a connection for each client. */
static void start_service(int connections[CLIENTS], struct dictionary *dictionary)
{
    int served[CLIENTS];
    for (int i = 0; i < CLIENTS; i++)
        connect_pair(&connections[i], &served[i]);
    if (fork_as("frontend")) {
        close_all(connections);
        exit(run_frontend(served, dictionary) ? 0 : 1);
    }
    close_all(served);
    if (!receive_message(connections[0], &(struct message){0}))
        errx(1, "the front end did not start");
}

int main(int argc, char **argv)
{
    long requests = parse_requests(argc, argv);
    trace_as("clients");

    struct dictionary dictionary = {0};
    dictionary_invent(&dictionary, WORDS);
    int connections[CLIENTS];
    start_service(connections, &dictionary);

    double start = seconds_now();
    long corrected = run_clients(connections, &dictionary, requests);
    printf("%ld requests in %.6f s, %ld words corrected\n", requests, seconds_now() - start,
           corrected);

    close_all(connections);
    free(dictionary.words);
    return wait_for_children() ? 0 : 1;
}
