/*
 * planted CAUSE [wait]: serves quick requests, and makes one of them slow for that cause. With
 * `wait` it starts when standard input ends.
 */
#include <err.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <tracebus/bus.h>
#include <unistd.h>

enum {
    REQUESTS = 21,
    VICTIM = 13,
    DELAY_US = 200000,
    WORK_US = 100,
    BACKLOG = 40,
};

static const char *cause;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t meeting;
static atomic_bool hog_done;

static bool strikes(const char *name, uint64_t n)
{
    return n == VICTIM && strcmp(cause, name) == 0;
}

static int64_t microseconds(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void compute(int64_t duration)
{
    for (int64_t end = microseconds(CLOCK_THREAD_CPUTIME_ID) + duration;
         microseconds(CLOCK_THREAD_CPUTIME_ID) < end;)
        continue;
}

static void *hold_lock(void *unused)
{
    pthread_mutex_lock(&lock);
    pthread_barrier_wait(&meeting);
    pthread_barrier_wait(&meeting);
    usleep(DELAY_US);
    pthread_mutex_unlock(&lock);
    return NULL;
}

/* Like a runtime's collector, it reports the pause once the pause is over. */
static void *collect(void *unused)
{
    tbus_thread_open("collector");
    pthread_barrier_wait(&meeting);
    pthread_barrier_wait(&meeting);
    uint64_t start = tbus_now();
    usleep(DELAY_US);
    TBUS_SPAN("runtime.gc", start, tbus_now());
    pthread_barrier_wait(&meeting);
    return NULL;
}

static void *hog(void *unused)
{
    prctl(PR_SET_NAME, "hog");
    pthread_barrier_wait(&meeting);
    pthread_barrier_wait(&meeting);
    for (int64_t end = microseconds(CLOCK_MONOTONIC) + DELAY_US;
         microseconds(CLOCK_MONOTONIC) < end;)
        continue;
    hog_done = true;
    return NULL;
}

static void start_rival(void *(*rival)(void *unused))
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, rival, NULL) != 0 || pthread_detach(thread) != 0)
        errx(1, "cannot start a thread");
    pthread_barrier_wait(&meeting);
}

/* Threads that start later share this one's CPU. */
static void stay_on_this_cpu(void)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    if (sched_setaffinity(0, sizeof cpus, &cpus) != 0)
        err(1, "sched_setaffinity");
}

static void parse(uint64_t n)
{
    TBUS_SCOPE("parse");
    compute(strikes("compute", n) ? DELAY_US : WORK_US);
    if (strikes("gc", n) || strikes("hog", n))
        pthread_barrier_wait(&meeting);
    if (strikes("gc", n))
        pthread_barrier_wait(&meeting);
    while (strikes("hog", n) && !hog_done)
        sched_yield();
}

static void serve_alone(uint64_t n)
{
    if (strikes("lock", n) || strikes("gc", n) || strikes("hog", n))
        start_rival(strikes("lock", n) ? hold_lock : strikes("gc", n) ? collect : hog);
    TBUS_SCOPE("request", TBUS_U64("n", n));
    parse(n);
    TBUS_BEGIN("table.lock");
    if (strikes("lock", n))
        pthread_barrier_wait(&meeting);
    pthread_mutex_lock(&lock);
    TBUS_END("table.lock");
    pthread_mutex_unlock(&lock);
    TBUS_SCOPE("cache.fill");
    if (strikes("sleep", n))
        usleep(DELAY_US);
}

static void send_numbers(int fd, const uint64_t *numbers, size_t count)
{
    if (write(fd, numbers, count * sizeof *numbers) != (ssize_t)(count * sizeof *numbers))
        err(1, "write");
}

/* Only numbers below REQUESTS are answered; the others are somebody else's load. */
static void run_backend(int requests, int replies)
{
    tbus_thread_open("backend");
    for (uint64_t n; read(requests, &n, sizeof n) == sizeof n;) {
        TBUS_SCOPE("handle");
        if (n >= REQUESTS) {
            TBUS_FLOW_END("job", n);
            TBUS_SCOPE("compact");
            usleep(DELAY_US / BACKLOG);
            continue;
        }
        TBUS_FLOW_STEP("job", n);
        TBUS_BEGIN("db.query");
        compute(WORK_US);
        if (strikes("downstream", n))
            usleep(DELAY_US);
        TBUS_END("db.query");
        send_numbers(replies, &n, 1);
    }
}

static void call_backend(uint64_t n, int requests, int replies)
{
    uint64_t batch[BACKLOG + 1];
    size_t count = 0;
    for (; strikes("queue", n) && count < BACKLOG; count++) {
        batch[count] = REQUESTS + count;
        TBUS_FLOW_BEGIN("job", batch[count]);
    }
    batch[count++] = n;
    TBUS_SCOPE("request", TBUS_U64("n", n));
    TBUS_FLOW_BEGIN("job", n, TBUS_U64("n", n));
    send_numbers(requests, batch, count);
    TBUS_BEGIN("await");
    if (read(replies, &n, sizeof n) != sizeof n)
        err(1, "read");
    TBUS_END("await");
    TBUS_FLOW_END("job", n);
}

static void serve_with_backend(void)
{
    int requests[2], replies[2];
    if (pipe(requests) != 0 || pipe(replies) != 0)
        err(1, "pipe");
    if (fork() == 0) {
        close(requests[1]);
        run_backend(requests[0], replies[1]);
        exit(0);
    }
    for (uint64_t n = 0; n < REQUESTS; n++)
        call_backend(n, requests[1], replies[0]);
    close(requests[1]);
    wait(NULL);
}

int main(int argc, char **argv)
{
    if (argc < 2 || tbus_open(NULL) != 0)
        errx(1, "usage: planted none|sleep|compute|lock|hog|gc|downstream|queue [wait]");
    cause = argv[1];
    pthread_barrier_init(&meeting, NULL, 2);
    while (argc > 2 && poll(&(struct pollfd){STDIN_FILENO, POLLIN}, 1, 5) == 0)
        TBUS_MARK("waiting");
    if (strcmp(cause, "hog") == 0)
        stay_on_this_cpu();
    if (strcmp(cause, "downstream") == 0 || strcmp(cause, "queue") == 0)
        serve_with_backend();
    else
        for (uint64_t n = 0; n < REQUESTS; n++)
            serve_alone(n);
    return 0;
}
