/* Times libbus's set-up: a line for each step, with its microseconds first. */
#include <pthread.h>
#include <stdio.h>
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
    return 0;
}
