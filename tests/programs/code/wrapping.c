/* Wraps each function of libc that WRAPPED lists in a traced one: test_function_safety.py */
#include <pthread.h>
#include <sys/wait.h>
#include <tracebus/bus.h>
#include <unistd.h>

#ifndef WRAPPED
#define WRAPPED
#endif

#define WRAP(name)                                                      \
    long __real_##name(long a, long b, long c, long d, long e, long f); \
    long __wrap_##name(long a, long b, long c, long d, long e, long f)  \
    {                                                                   \
        return __real_##name(a, b, c, d, e, f);                         \
    }
WRAPPED

void entry(void);

static void *work(void *text)
{
    TBUS_STACK("here", TBUS_STR("text", (const char *)text));
    usleep(2000);
    return NULL;
}

void entry(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, work, "thread");
    pthread_join(thread, NULL);
    if (fork() == 0)
        _exit(work("child") != NULL);
    int status;
    if (wait(&status) < 0 || status != 0)
        _exit(1);
}

int main(void)
{
    entry();
    return 0;
}
