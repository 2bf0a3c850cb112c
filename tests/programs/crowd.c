/*
 * Many threads or processes with little to say. Usage: crowd STEP NUMBER [STEP NUMBER]...
 * After the last step it prints how many events it emitted, and waits for the end of its input.
 */
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <tracebus/bus.h>
#include <unistd.h>

static atomic_ulong *emitted; /* shared with the children */
static sem_t *done;

static void emit(unsigned long count)
{
    static __thread unsigned long n;
    for (unsigned long left = count; left > 0; left--)
        TBUS_MARK("count", TBUS_U64("n", n++));
    atomic_fetch_add(emitted, count);
}

static void wait_for_input_end(void)
{
    char byte;
    while (read(STDIN_FILENO, &byte, 1) > 0)
        continue;
}

static void *emit_and_stay(void *count)
{
    emit((uintptr_t)count);
    sem_post(done);
    pause();
    return NULL;
}

static void start_threads(unsigned long threads, unsigned long events)
{
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 256 << 10);
    for (unsigned long i = 0; i < threads; i++)
        if (pthread_create(&(pthread_t){0}, &small, emit_and_stay, (void *)events) != 0)
            abort();
    while (threads-- > 0)
        sem_wait(done);
}

static void idle_threads(unsigned long count)
{
    start_threads(count, 1);
}

static void busy_threads(unsigned long count)
{
    start_threads(count, 150000);
}

static void burst_in_new_thread(unsigned long events)
{
    start_threads(1, events);
}

static void start_child(unsigned long events, int stays)
{
    if (fork() == 0) {
        emit(events);
        sem_post(done);
        if (stays)
            wait_for_input_end();
        _exit(0);
    }
    sem_wait(done);
}

static void idle_children(unsigned long count)
{
    while (count-- > 0)
        start_child(1, 1);
}

static void burst_in_child(unsigned long events)
{
    start_child(events, 0);
    wait(NULL);
}

static void short_children(unsigned long count)
{
    while (count-- > 0)
        burst_in_child(10000);
}

static void limit_address_space(unsigned long mebibytes)
{
    if (setrlimit(RLIMIT_AS, &(struct rlimit){mebibytes << 20, mebibytes << 20}) != 0)
        abort();
}

static void use_memory(unsigned long mebibytes)
{
    if (mmap(NULL, mebibytes << 20, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0) == MAP_FAILED)
        abort();
}

static void lock_memory(unsigned long unused)
{
    if (mlockall(MCL_CURRENT | MCL_FUTURE) != 0)
        abort();
}

/* Reports, and waits for a line. */
static void take_a_break(unsigned long unused)
{
    dprintf(STDOUT_FILENO, "%lu\n", atomic_load(emitted));
    char byte = 0;
    while (byte != '\n' && read(STDIN_FILENO, &byte, 1) > 0)
        continue;
}

static const struct step {
    const char *name;
    void (*run)(unsigned long number);
} steps[] = {
    {"emit", emit},
    {"idle-threads", idle_threads},
    {"busy-threads", busy_threads},
    {"thread", burst_in_new_thread},
    {"idle-children", idle_children},
    {"short-children", short_children},
    {"child", burst_in_child},
    {"limit", limit_address_space},
    {"use", use_memory},
    {"lock", lock_memory},
    {"break", take_a_break},
    {NULL},
};

int main(int argc, char **argv)
{
    struct {
        atomic_ulong emitted;
        sem_t done;
    } *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    emitted = &shared->emitted;
    done = &shared->done;
    if (sem_init(done, 1, 0) != 0 || tbus_open(NULL) != 0)
        return 1;
    for (int i = 1; i + 1 < argc; i += 2) {
        const struct step *step = steps;
        while (step->name && strcmp(step->name, argv[i]) != 0)
            step++;
        if (!step->name)
            return 2;
        step->run(strtoul(argv[i + 1], NULL, 10));
    }
    dprintf(STDOUT_FILENO, "%lu\n", atomic_load(emitted));
    wait_for_input_end();
    while (wait(NULL) > 0)
        continue;
    return 0;
}
