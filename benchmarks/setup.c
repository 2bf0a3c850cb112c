/* Times libbus's set-up: a line for each step, with its microseconds first. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <tracebus/bus.h>
#include <unistd.h>

#include "common/ticks.h"

static void report(const char *step, int64_t nanoseconds)
{
    dprintf(STDOUT_FILENO, "%.1f %s\n", (double)nanoseconds / MICROSECOND, step);
}

static void *time_first_event(void *step)
{
    int64_t start = tbus_monotonic_ns();
    TBUS_MARK("first");
    report(step, tbus_monotonic_ns() - start);
    return NULL;
}

static void in_new_thread(char *step)
{
    pthread_t thread;
    pthread_create(&thread, NULL, time_first_event, step);
    pthread_join(thread, NULL);
    usleep(1000); /* the kernel frees a thread's id a moment after the join */
}

enum {
    CROWD = 32
};

static pthread_barrier_t together;

static void *time_among_others(void *took)
{
    pthread_barrier_wait(&together);
    int64_t start = tbus_monotonic_ns();
    TBUS_MARK("first");
    *(int64_t *)took = tbus_monotonic_ns() - start;
    pthread_barrier_wait(&together);
    return NULL;
}

static int ascending(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

static void time_crowd(void)
{
    pthread_t threads[CROWD];
    int64_t took[CROWD];
    pthread_barrier_init(&together, NULL, CROWD);
    for (int i = 0; i < CROWD; i++)
        pthread_create(&threads[i], NULL, time_among_others, &took[i]);
    for (int i = 0; i < CROWD; i++)
        pthread_join(threads[i], NULL);
    qsort(took, CROWD, sizeof *took, ascending);
    report("a thread's first event, median of 32 that start together", took[CROWD / 2]);
    report("a thread's first event, slowest of those 32", took[CROWD - 1]);
}

static void time_fork(const char *step, char *child_step)
{
    int64_t start = tbus_monotonic_ns();
    pid_t child = fork();
    int64_t took = tbus_monotonic_ns() - start;
    if (child == 0) {
        if (child_step)
            time_first_event(child_step);
        _exit(0);
    }
    waitpid(child, NULL, 0);
    report(step, took);
}

int main(void)
{
    time_fork("fork, before tbus_open", NULL);
    int64_t start = tbus_monotonic_ns();
    if (tbus_open(NULL) != 0)
        return 1;
    report("tbus_open", tbus_monotonic_ns() - start);
    time_fork("fork, after it", "a forked child's first event");
    time_first_event("a site's first event");
    in_new_thread("a thread's first event, new ring");
    in_new_thread("a thread's first event, reused ring");
    time_crowd();
    return 0;
}
