/*
 * A program that knows nothing of tracebus, for --span and --attach. Each mode prints its result.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define _SDT_HAS_SEMAPHORES 1 /* NOLINT(bugprone-reserved-identifier,cert-*) */
#include <sys/sdt.h>

#define SEMAPHORE(probe) \
    volatile unsigned short shop_##probe##_semaphore __attribute__((section(".probes")))
SEMAPHORE(order__start);
SEMAPHORE(order__done);
SEMAPHORE(visit__start);
SEMAPHORE(visit__done);

/* Not static, or the compiler may change their arguments. */
#ifdef __clang__
#pragma clang diagnostic ignored "-Wmissing-prototypes"
#endif
#define PROBED __attribute__((noinline, used))

static volatile long sum;
static jmp_buf escape;
int orders_taken;

PROBED long handle(long id, const char *text)
{
    sum += id + (text ? text[0] : 0);
    return 2 * id;
}

PROBED void nap(unsigned microseconds)
{
    usleep(microseconds);
}

PROBED int descend(int depth) /* NOLINT(misc-no-recursion) */
{
    if (depth > 0)
        sum += descend(depth - 1);
    return depth;
}

PROBED void fail(int how)
{
    if (how == 1)
        longjmp(escape, 1);
    if (how == 2)
        exit(0);
    sum++;
}

PROBED void recover(int how)
{
    if (!setjmp(escape))
        fail(how);
    sum++;
}

PROBED void order(const char *item, int count, double price)
{
    orders_taken++;
    if (shop_order__start_semaphore)
        STAP_PROBE5(shop, order__start, item, count, 7, price, orders_taken);
    if (count == 0)
        return;
    if (shop_order__done_semaphore)
        STAP_PROBE1(shop, order__done, (short)-count);
}

PROBED void overlap(void)
{
    STAP_PROBE(shop, visit__start);
    STAP_PROBE5(shop, order__start, "late", 1, 7, (double)sum, orders_taken);
    STAP_PROBE(shop, visit__done);
    STAP_PROBE1(shop, order__done, (short)0);
}

static void *handle_once(void *id)
{
    handle((long)id, "thread");
    return NULL;
}

static void run_thread(long id)
{
    pthread_t thread;
    pthread_create(&thread, NULL, handle_once, (void *)id); /* NOLINT(performance-no-int-to-ptr) */
    pthread_join(thread, NULL);
}

/* Siblings take turns on one CPU, and end one after another. */
static void run_siblings(void)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    for (int child = 1; child <= 8; child++) {
        if (fork() != 0)
            continue;
        for (int i = 0; i < 200 * child; i++) {
            handle(child, NULL);
            sched_yield();
        }
        _exit(0);
    }
    while (wait(NULL) > 0)
        continue;
}

static void *answer_requests(void *pipes)
{
    long id;
    while (read(((int *)pipes)[0], &id, sizeof id) > 0) {
        handle(id, "old");
        if (write(((int *)pipes)[3], &id, sizeof id) < 0)
            break;
    }
    return NULL;
}

/*
 * For each number, five tasks handle it: this one, an old and a new thread, an old and a new child.
 */
static void *serve(void *unused)
{
    static int thread_pipes[4], child_pipes[4];
    static char code[32];
    memcpy(code, (void *)handle, sizeof code);
    pthread_t thread;
    if (pipe(child_pipes) || pipe(child_pipes + 2))
        exit(1);
    if (fork() == 0) {
        close(child_pipes[1]);
        answer_requests(child_pipes);
        _exit(0);
    }
    if (pipe(thread_pipes) || pipe(thread_pipes + 2))
        exit(1);
    pthread_create(&thread, NULL, answer_requests, thread_pipes);
    for (char line[32]; fgets(line, sizeof line, stdin);) {
        long id = strtol(line, NULL, 10);
        for (long i = 0; i < -id; i++)
            handle(i, "flood");
        handle(id, "main");
        for (int **pipes = (int *[]){thread_pipes, child_pipes, NULL}; *pipes; pipes++)
            if (write((*pipes)[1], &id, sizeof id) < 0 || read((*pipes)[2], &id, sizeof id) < 0)
                exit(1);
        run_thread(id);
        if (fork() == 0)
            _exit(handle(id, "child") != 2 * id);
        wait(NULL);
        order("tea", 1, 1);
        /* Whether the code has a breakpoint, and the semaphore. */
        printf("%d %d\n", memcmp(code, (void *)handle, sizeof code) != 0,
               shop_order__start_semaphore > 0);
        fflush(stdout);
    }
    exit(0);
}

static void call_plugin(const char *path)
{
    long (*plugged)(long, const char *) =
        (long (*)(long, const char *))dlsym(dlopen(path, RTLD_NOW), "plugged");
    /* Until the probe is there. */
    for (int i = 0; i < 60000 && *(volatile unsigned char *)plugged != 0xcc; i++)
        usleep(1000);
    usleep(100000);
    plugged(1, "plugin");
}

int main(int argc, char **argv)
{
    static char long_text[5000];
    memset(long_text, 'x', sizeof long_text - 1);
    const char *mode = argc > 1 ? argv[1] : "";
    if (strcmp(mode, "calls") == 0) {
        const char *volatile texts[] = {"first", NULL, long_text};
        for (volatile long id = 0; id < 3; id++)
            sum += handle(id - 1, texts[id]);
        nap(20000 + (unsigned)argc);
        descend(argc);
    } else if (strcmp(mode, "jumps") == 0) {
        for (const volatile int *how = (const int[]){0, 1, 1, 0, 2};; how++)
            recover(*how);
    } else if (strcmp(mode, "orders") == 0) {
        for (volatile int count = 1; count >= -1; count--)
            order(count > 0 ? "tea" : "cake", count, 2.5 * count);
        overlap();
    } else if (strcmp(mode, "siblings") == 0) {
        run_siblings();
    } else if (strcmp(mode, "plugin") == 0) {
        call_plugin(getenv("PLUGIN"));
    } else if (strcmp(mode, "serve") == 0) {
        serve(NULL);
    } else if (strcmp(mode, "serve without main") == 0) {
        pthread_create(&(pthread_t){0}, NULL, serve, NULL);
        pthread_exit(NULL);
    }
    printf("%ld\n", sum);
}
