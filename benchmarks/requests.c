/*
 * Serves requests as fast as it can, for tails.py: `requests scope|serial|async|flow COUNT`. Scopes
 * run on four threads, or with `serial` on one. Async spans run on one loop, and flows between two
 * threads. One request in a thousand is slow.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <tracebus/bus.h>

#include "common/ticks.h"

enum {
    THREADS = 4,
    IN_FLIGHT = 8,
};

static const char *const tenants[] = {"acme", "globex", "hooli", "initech"};
static uint64_t count; /* of each thread */
static _Alignas(128) _Atomic uint64_t sent;
static _Alignas(128) _Atomic uint64_t answered;

static void spin(uint64_t ticks)
{
    for (uint64_t start = tbus_counter(); tbus_counter() - start < ticks;)
        continue;
}

static void work(uint64_t n)
{
    {
        TBUS_SCOPE("parse");
        spin(100);
    }
    TBUS_SCOPE("query", TBUS_U64("rows", n % 7));
    spin(n % 1009 == 5 ? 40000 : 200);
}

static void *serve_scopes(void *unused)
{
    for (uint64_t n = 0; n < count; n++) {
        TBUS_SCOPE("request", TBUS_STR("tenant", tenants[n % 4]), TBUS_U64("n", n));
        work(n);
    }
    return NULL;
}

static void serve_async(void)
{
    for (uint64_t n = 1; n <= count + IN_FLIGHT; n++) {
        if (n <= count)
            TBUS_ASYNC_BEGIN("request", n, TBUS_STR("tenant", tenants[n % 4]));
        if (n > IN_FLIGHT) {
            work(n);
            TBUS_ASYNC_END("request", n - IN_FLIGHT);
        }
    }
}

static void *answer_flows(void *unused)
{
    for (uint64_t n = 1; n <= count; n++) {
        while (sent < n)
            continue;
        TBUS_SCOPE("serve");
        TBUS_FLOW_STEP("request", n);
        work(n);
        answered = n;
    }
    return NULL;
}

static void send_flows(void)
{
    for (uint64_t begun = 0, ended = 0; ended < count;) {
        if (begun < count && begun - ended < IN_FLIGHT) {
            TBUS_FLOW_BEGIN("request", begun + 1, TBUS_STR("tenant", tenants[begun % 4]));
            sent = ++begun;
        }
        if (answered > ended) {
            ended++;
            TBUS_FLOW_END("request", ended);
        }
    }
}

int main(int argc, char **argv)
{
    if (argc != 3 || tbus_open(NULL) != 0)
        return 2;
    bool are_flows = strcmp(argv[1], "flow") == 0;
    int started = strcmp(argv[1], "scope") == 0 ? THREADS : strcmp(argv[1], "async") != 0;
    count = strtoull(argv[2], NULL, 10) / (started > 1 ? THREADS : 1);
    pthread_t threads[THREADS];
    for (int i = 0; i < started; i++)
        if (pthread_create(&threads[i], NULL, are_flows ? answer_flows : serve_scopes, NULL) != 0)
            return 1;
    if (are_flows)
        send_flows();
    else if (started == 0)
        serve_async();
    for (int i = 0; i < started; i++)
        pthread_join(threads[i], NULL);
    return 0;
}
