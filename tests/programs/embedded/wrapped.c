/* A program that wraps libc functions in spans. WRAPPED lists them, as WRAP(name) for each. */
#include <dlfcn.h>
#include <pthread.h>
#include <sys/wait.h>
#include <tracebus/bus.h>
#include <unistd.h>

#ifndef WRAPPED
#define WRAPPED WRAP(close)
#endif

typedef long any_function(long, long, long, long, long, long, long, long);

/* As a profiler does, a wrapper may be the first to open the bus. */
#define WRAP(name)                                                                   \
    long wrap_##name(long a, long b, long c, long d, long e, long f, long g,         \
                     long h) __asm__(#name);                                         \
    long wrap_##name(long a, long b, long c, long d, long e, long f, long g, long h) \
    {                                                                                \
        static any_function *real;                                                   \
        if (!real)                                                                   \
            real = (any_function *)dlsym(RTLD_NEXT, #name);                          \
        if (opens_lazily)                                                            \
            opens_lazily = tbus_open(NULL) != 0;                                     \
        TBUS_SCOPE("libc." #name, TBUS_STR("name", #name));                          \
        return real(a, b, c, d, e, f, g, h);                                         \
    }

static volatile int opens_lazily;

WRAPPED

static void *work(void *unused)
{
    for (int i = 0; i < 1000; i++) {
        TBUS_SCOPE("own.span", TBUS_STR("text", "a text of some length"));
        TBUS_FLOW_BEGIN("own.flow", tbus_flow_id());
    }
    TBUS_STACK("own.stack");
    return NULL;
}

int main(int argc, char **argv)
{
    opens_lazily = argc > 1;
    close(-1);
    if (!opens_lazily && tbus_open(NULL) != 0)
        return 1;
    work(NULL);
    pthread_t thread;
    if (pthread_create(&thread, NULL, work, NULL) != 0 || pthread_join(thread, NULL) != 0)
        return 1;
    int status = 0;
    pid_t child = fork();
    if (child == 0)
        work(NULL);
    else
        waitpid(child, &status, 0);
    return status != 0;
}
