/*
 * Serves COUNT requests on each of two threads, and makes the 5,000th of every 10,000 on the first
 * one slow. Usage: rare_slow COUNT STYLE, where STYLE says how a request is traced:
 *   scope   a scope, which when slow waits for a lock that a janitor holds
 *   flow    a flow and an async span that a second process serves
 *   task    a span of a task, which is suspended in the middle
 *   span    a back-dated span
 */
#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <tracebus/bus.h>
#include <unistd.h>

enum {
    SLOW_MICROSECONDS = 300000
};

struct message {
    uint64_t id;
    uint64_t slow;
};

static long count;
static const char *style;
static pthread_mutex_t table = PTHREAD_MUTEX_INITIALIZER;
static sem_t janitor_has_it;

static void work(bool slow)
{
    TBUS_SCOPE("work", TBUS_BOOL("slow", slow));
    TBUS_MARK("row", TBUS_U64("key", (uint64_t)random()));
    if (slow)
        usleep(SLOW_MICROSECONDS);
}

static void *tidy_up(void *unused)
{
    TBUS_SCOPE("janitor");
    pthread_mutex_lock(&table);
    sem_post(&janitor_has_it);
    usleep(SLOW_MICROSECONDS);
    pthread_mutex_unlock(&table);
    return NULL;
}

static void as_scope(long n, bool slow)
{
    pthread_t janitor = 0;
    if (slow) {
        pthread_create(&janitor, NULL, tidy_up, NULL);
        sem_wait(&janitor_has_it);
    }
    {
        TBUS_SCOPE("request", TBUS_I64("n", n));
        work(false);
        if (slow) {
            TBUS_SCOPE("lookup");
            pthread_mutex_lock(&table);
            pthread_mutex_unlock(&table);
        }
    }
    if (slow)
        pthread_join(janitor, NULL);
}

static void as_flow(long n, bool slow, int backend)
{
    struct message message = {tbus_flow_id(), slow};
    TBUS_ASYNC_BEGIN("request", message.id, TBUS_I64("n", n));
    TBUS_FLOW_BEGIN("call", message.id, TBUS_I64("n", n));
    if (write(backend, &message, sizeof message) < 0 || read(backend, &message, sizeof message) < 0)
        abort();
    TBUS_FLOW_END("call", message.id);
    TBUS_ASYNC_END("request", message.id);
}

static void as_task(long n, bool slow)
{
    uint64_t task = tbus_flow_id();
    tbus_task_switch(task);
    TBUS_BEGIN("request", TBUS_I64("n", n));
    tbus_task_switch(0);
    TBUS_MARK("between");
    tbus_task_switch(task);
    work(slow);
    TBUS_END("request");
    tbus_task_switch(0);
}

static void as_span(long n, bool slow)
{
    uint64_t start = tbus_now();
    work(slow);
    TBUS_SPAN("request", start, tbus_now(), TBUS_I64("n", n));
}

static int start_backend(void)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) != 0)
        abort();
    if (fork())
        return ends[0];
    for (struct message message; read(ends[1], &message, sizeof message) > 0;) {
        TBUS_SCOPE("handle");
        TBUS_FLOW_STEP("call", message.id);
        work(message.slow);
        if (write(ends[1], &message, sizeof message) < 0)
            abort();
    }
    _exit(0);
}

static void *serve(void *has_slow_ones)
{
    int backend = strcmp(style, "flow") == 0 ? start_backend() : -1;
    for (long n = 0; n < count; n++) {
        bool slow = has_slow_ones && n % 10000 == 5000;
        if (backend >= 0)
            as_flow(n, slow, backend);
        else if (strcmp(style, "task") == 0)
            as_task(n, slow);
        else if (strcmp(style, "span") == 0)
            as_span(n, slow);
        else
            as_scope(n, slow);
        /* So that this thread is still busy while the other one is slow. */
        if (!has_slow_ones && n % 50 == 0)
            usleep(1000);
    }
    shutdown(backend, SHUT_RDWR);
    return NULL;
}

int main(int argc, char **argv)
{
    if (argc != 3 || tbus_open(NULL) != 0)
        return 1;
    count = strtol(argv[1], NULL, 10);
    style = argv[2];
    sem_init(&janitor_has_it, 0, 0);
    pthread_t other;
    pthread_create(&other, NULL, serve, NULL);
    serve(&count);
    pthread_join(other, NULL);
    while (wait(NULL) > 0)
        continue;
    return 0;
}
