/* What the two interpreters share. */
#ifndef TESTS_ACCURACY_COMMON_H
#define TESTS_ACCURACY_COMMON_H

#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum {
    EXIT_DISTURBED = 75,
    EXIT_NOT_ALLOWED = 77
};

static inline void require(bool condition, const char *what)
{
    if (!condition) {
        perror(what);
        _exit(1);
    }
}

static inline int64_t now(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static inline uint64_t read_number(FILE *plan, uint64_t limit)
{
    char word[32];
    require(fscanf(plan, "%31s", word) == 1, "the plan ends early");
    uint64_t number = strtoull(word, NULL, 10);
    require(number <= limit, "the plan is too large");
    return number;
}

/* Keeps this thread on one of the CPUs, which the number chooses. */
static inline void pin_to_one_of(cpu_set_t cpus, uint64_t number)
{
    uint64_t chosen = number % CPU_COUNT(&cpus), seen = 0;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &cpus) && seen++ != chosen)
            CPU_CLR(cpu, &cpus);
    require(sched_setaffinity(0, sizeof cpus, &cpus) == 0, "sched_setaffinity");
}

#endif
