/* Gets switched out in known ways, and notes the kernel's own count of switches beside them. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/perf_event.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <tracebus/bus.h>
#include <unistd.h>

static pthread_barrier_t go;
static long count;

static struct rusage usage(void)
{
    struct rusage own;
    getrusage(RUSAGE_THREAD, &own);
    return own;
}

static long switches(void)
{
    struct rusage own = usage();
    return own.ru_nvcsw + own.ru_nivcsw;
}

/* Runs `work` in a span, which then holds between `least` and `most` switches out. */
static void measure(const char *who, void (*work)(void))
{
    long before = switches();
    TBUS_BEGIN("work", TBUS_STR("who", who));
    long start = switches();
    work();
    long least = switches() - start;
    TBUS_END("work");
    TBUS_MARK("counted", TBUS_I64("least", least), TBUS_I64("most", switches() - before));
}

static void nap(void)
{
    for (long before = usage().ru_nvcsw; usage().ru_nvcsw < before + 3;)
        usleep(200);
}

static void spin(void)
{
    for (long before = usage().ru_nivcsw; usage().ru_nivcsw < before + 5;)
        continue;
}

static void keep_to_this_cpu(void)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
}

static void *partner(void *unused)
{
    prctl(PR_SET_NAME, "partner");
    for (;;)
        pthread_barrier_wait(&go);
    return NULL;
}

static void storm(void)
{
    pthread_t thread;
    keep_to_this_cpu();
    pthread_barrier_init(&go, NULL, 2);
    pthread_create(&thread, NULL, partner, NULL);
    for (long before = switches(); switches() < before + count;)
        pthread_barrier_wait(&go);
}

static void await_line(void)
{
    puts("ready");
    fflush(stdout);
    while (getchar() > '\n')
        continue;
}

static void *napper(void *who)
{
    measure(who, nap);
    return NULL;
}

/*
 * writerd has to find a thread of another PID namespace alive, so these stay until they are told.
 */
static void *patient_napper(void *who)
{
    pthread_barrier_wait(&go);
    napper(who);
    pthread_barrier_wait(&go);
    return NULL;
}

static void family(void)
{
    pthread_t early, late;
    pthread_barrier_init(&go, NULL, 3);
    pthread_create(&early, NULL, patient_napper, "early");
    TBUS_MARK("started");
    await_line();
    pthread_create(&late, NULL, patient_napper, "late");
    pthread_barrier_wait(&go);
    pid_t child = fork();
    napper(child ? "main" : "child");
    if (child == 0) {
        await_line();
        _exit(0);
    }
    waitpid(child, NULL, 0);
    pthread_barrier_wait(&go);
    pthread_join(early, NULL);
    pthread_join(late, NULL);
}

static void brief_lives(void)
{
    for (long i = 0; i < count; i++) {
        pthread_t thread;
        pthread_create(&thread, NULL, napper, "thread");
        pthread_join(thread, NULL);
        if (fork() == 0) {
            napper("process");
            _exit(0);
        }
        wait(NULL);
    }
}

static void *hog(void *unused)
{
    pthread_barrier_wait(&go);
    for (;;)
        switches();
    return NULL;
}

static void share_a_cpu(void)
{
    keep_to_this_cpu();
    pthread_t thread;
    pthread_barrier_init(&go, NULL, 2);
    pthread_create(&thread, NULL, hog, NULL);
    pthread_barrier_wait(&go);
    measure("victim", spin);
}

/* As a container's default profile does. */
static void forbid_perf(void)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof code / sizeof *code, code};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0)
        exit(77);
}

/* Exits with 0 if this process may watch itself (pid 0) or all tasks (-1), and otherwise with 1. */
static void probe_perf(pid_t pid)
{
    struct perf_event_attr attributes = {.type = PERF_TYPE_SOFTWARE,
                                         .size = sizeof attributes,
                                         .config = PERF_COUNT_SW_DUMMY,
                                         .exclude_kernel = 1};
    exit(syscall(SYS_perf_event_open, &attributes, pid, sched_getcpu(), -1, 0) < 0);
}

static void act(const char *what)
{
    if (strcmp(what, "nap") == 0)
        napper("main");
    else if (strcmp(what, "rest") == 0)
        nap();
    else if (strcmp(what, "family") == 0)
        family();
    else if (strcmp(what, "brief") == 0)
        brief_lives();
    else if (strcmp(what, "share") == 0)
        share_a_cpu();
    else if (strcmp(what, "storm") == 0)
        measure("storm", storm);
    else if (strcmp(what, "trigger") == 0)
        TBUS_TRIGGER("now");
    else if (strcmp(what, "wait") == 0)
        await_line();
    else if (strcmp(what, "detach") == 0 && fork() != 0)
        _exit(0);
    else if (strcmp(what, "forbid-perf") == 0)
        forbid_perf();
    else
        count = strtol(what, NULL, 10);
}

/* Each argument is an act, or the count for those that follow; `exec` runs the rest. */
int main(int argc, char **argv)
{
    if (argc == 3 && strcmp(argv[1], "probe-perf") == 0)
        probe_perf((pid_t)strtol(argv[2], NULL, 10));
    if (argc > 1 && strcmp(argv[1], "forbid-perf") != 0 && tbus_open(NULL) != 0)
        return 1;
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "exec") == 0)
            return execvp(argv[i + 1], &argv[i + 1]);
        act(argv[i]);
    }
    return 0;
}
