/* Each client is a thread that sends a request and waits for its reply, again and again. */
#include <err.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tracebus/bus.h>

#include "service.h"

struct client {
    pthread_t thread;
    int number;
    int frontend;
    const struct dictionary *dictionary;
    unsigned seed;
    long requests, corrected;
};

/* One request in ten teaches a new word. The others check a known one, half of them mistyped. */
static struct message next_request(struct client *client)
{
    struct message request = {.flow = tbus_flow_id(), .client = client->number};
    if (rand_r(&client->seed) % 10 == 0) {
        request.operation = LEARN;
        request.word = invent_word(&client->seed);
        return request;
    }
    request.operation = CHECK;
    request.word = client->dictionary->words[rand_r(&client->seed) % client->dictionary->count];
    if (rand_r(&client->seed) % 2)
        request.word.text[3 + rand_r(&client->seed) % 3] = (char)('a' + rand_r(&client->seed) % 26);
    return request;
}

static struct message call(int frontend, const struct message *request)
{
    struct message reply;
    TBUS_SCOPE("client.call", TBUS_STR("op", request->operation == LEARN ? "learn" : "check"));
    TBUS_FLOW_BEGIN("request", request->flow);
    send_message(frontend, request);
    if (!receive_message(frontend, &reply))
        errx(1, "the front end has gone");
    TBUS_FLOW_END("request", reply.flow);
    return reply;
}

static void *run_client(void *argument)
{
    struct client *client = argument;
    char name[32];
    snprintf(name, sizeof name, "client-%d", client->number);
    tbus_thread_open(name);

    for (long i = 0; i < client->requests; i++) {
        struct message request = next_request(client);
        struct message reply = call(client->frontend, &request);
        if (reply.distance > 0) {
            TBUS_MARK("client.corrected", TBUS_STR("typed", request.word.text),
                      TBUS_STR("meant", reply.word.text));
            client->corrected++;
        }
    }
    return NULL;
}

long run_clients(const int frontend[CLIENTS], const struct dictionary *dictionary, long requests)
{
    struct client clients[CLIENTS];
    for (int i = 0; i < CLIENTS; i++) {
        clients[i] = (struct client){
            .number = i,
            .frontend = frontend[i],
            .dictionary = dictionary,
            .seed = i + 1,
            .requests = requests / CLIENTS + (i < requests % CLIENTS),
        };
        int error = pthread_create(&clients[i].thread, NULL, run_client, &clients[i]);
        if (error)
            errx(1, "cannot start a client: %s", strerror(error));
    }
    long corrected = 0;
    for (int i = 0; i < CLIENTS; i++) {
        pthread_join(clients[i].thread, NULL);
        corrected += clients[i].corrected;
    }
    return corrected;
}
