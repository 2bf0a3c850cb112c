/* A worker answers one request at a time from its own copy of the dictionary. */
#include <tracebus/bus.h>

#include "service.h"

static void handle(struct message *request, struct dictionary *dictionary)
{
    TBUS_SCOPE("worker.handle", TBUS_STR("word", request->word.text));
    TBUS_FLOW_STEP("request", request->flow);
    if (request->operation == LEARN)
        dictionary_add(dictionary, &request->word);
    else
        request->distance = dictionary_correct(dictionary, &request->word);
}

void run_worker(int frontend, struct dictionary *dictionary)
{
    struct message message = {.operation = READY};
    send_message(frontend, &message);
    while (receive_message(frontend, &message)) {
        handle(&message, dictionary);
        send_message(frontend, &message);
    }
}
