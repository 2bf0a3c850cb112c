/*
 * Programs for causes.py, with no instrumentation: `workload compute N` sorts, `workload spin N`
 * reads the clock, and `workload switch N` passes a byte between two threads on one CPU. For each
 * line of its input it does the work once, and prints the seconds that it took.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static int there[2], back[2];

static int compare(const void *a, const void *b)
{
    unsigned first = *(const unsigned *)a, second = *(const unsigned *)b;
    return (first > second) - (first < second);
}

static void compute(long rounds)
{
    unsigned keys[200], state = 1;
    for (long round = 0; round < rounds; round++) {
        for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
            keys[i] = state = state * 1664525 + 1013904223;
        qsort(keys, sizeof keys / sizeof *keys, sizeof *keys, compare);
    }
}

static void *echo(void *unused)
{
    for (char byte; read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1;)
        continue;
    return NULL;
}

static void pass_byte(long rounds)
{
    char byte = 0;
    for (long round = 0; round < rounds; round++)
        if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1)
            exit(1);
}

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* Only the time between interruptions counts, so the speed of the CPU does not matter. */
static void spin(long microseconds)
{
    const double longest_step = 1e-6;
    double left = (double)microseconds / 1e6, last = seconds();
    while (left > 0) {
        double now = seconds();
        left -= now - last < longest_step ? now - last : 0;
        last = now;
    }
}

int main(int argc, char **argv)
{
    pthread_t partner;
    if (argc != 3 || pipe(there) != 0 || pipe(back) != 0 ||
        pthread_create(&partner, NULL, echo, NULL) != 0)
        return 2;
    void (*work)(long) = strcmp(argv[1], "compute") == 0 ? compute : pass_byte;
    work = strcmp(argv[1], "spin") == 0 ? spin : work;
    while (getchar() != EOF) {
        double start = seconds();
        work(strtol(argv[2], NULL, 10));
        printf("%.6f\n", seconds() - start);
        fflush(stdout);
    }
    return 0;
}
