/* Processes, threads and spans that get their identities in awkward ways: identities MODE */
#include <pthread.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <tracebus/bus.h>
#include <unistd.h>

static void say_ids(void)
{
    TBUS_MARK("ids", TBUS_I64("pid", getpid()), TBUS_I64("tid", gettid()));
}

static pid_t fork_in_scope(void)
{
    TBUS_SCOPE("spawn");
    return fork();
}

static void *vfork_first(void *unused)
{
    if (vfork() == 0) {           /* NOLINT(clang-analyzer-security.insecureAPI.vfork) */
        TBUS_MARK("before.exec"); /* NOLINT(clang-analyzer-unix.Vfork) */
        _exit(0);
    }
    wait(NULL);
    say_ids();
    return NULL;
}

static void *rename_late(void *name)
{
    TBUS_MARK("unnamed");
    pthread_setname_np(pthread_self(), name);
    TBUS_MARK("named");
    /* The thread that stays waits until the test has seen its name. */
    for (char byte; strcmp(name, "stays") == 0 && read(0, &byte, 1) == 1;)
        TBUS_MARK("named");
    return NULL;
}

/* One of many requests is slow, as an async span or as a flow that a child process ends. */
static void serve(int slow_ms)
{
    for (uint64_t id = 1; id <= 5000; id++) {
        TBUS_ASYNC_BEGIN("async", id);
        TBUS_FLOW_BEGIN("flow", id);
        if (id > 1) {
            TBUS_FLOW_END("flow", id);
            TBUS_ASYNC_END("async", id);
        }
    }
    usleep((unsigned)slow_ms * 1000);
    TBUS_ASYNC_END("async", 1);
    if (fork() == 0)
        TBUS_FLOW_END("flow", 1);
}

static void on_a_thread(void *(*function)(void *), void *argument)
{
    pthread_t thread;
    pthread_create(&thread, NULL, function, argument);
    pthread_join(thread, NULL);
}

int main(int argc, char **argv)
{
    const char *mode = argc > 1 ? argv[1] : "";
    tbus_open(NULL);
    if (strcmp(mode, "named-child") == 0 && fork_in_scope() == 0) {
        tbus_open(&(struct tbus_options){sizeof(struct tbus_options), .name = "mailer"});
        tbus_open(&(struct tbus_options){sizeof(struct tbus_options), .name = "library"});
        say_ids();
    } else if (strcmp(mode, "vfork-in-child") == 0 && fork() == 0) {
        vfork_first(NULL);
    } else if (strcmp(mode, "vfork-in-thread") == 0) {
        on_a_thread(vfork_first, NULL);
    } else if (strcmp(mode, "raw-fork") == 0 && syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) == 0) {
        say_ids();
        _exit(0);
    } else if (strcmp(mode, "slow") == 0) {
        serve(300);
    } else if (strcmp(mode, "late-name") == 0) {
        on_a_thread(rename_late, argv[2]);
    }
    wait(NULL);
    return 0;
}
