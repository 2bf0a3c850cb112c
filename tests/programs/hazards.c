/*
 * Does to libbus what programs do in the field: hazards CASE [ARGUMENT...]. Each thread numbers its
 * events from 0, and the last line of output is how many all threads and children emitted.
 */
#include <dlfcn.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <tracebus/bus.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : err(2, "%s", #condition))

enum {
    NOBODY = 65534,
    PAGE = 4096,
    REUSED_ID = 500,
};

static char **arguments;
static _Atomic uint64_t *total; /* shared with children */
static __thread uint64_t next;
static atomic_bool stopping;

static long number(int index)
{
    return strtol(arguments[index], NULL, 10);
}

static bool is(int index, const char *word)
{
    return arguments[index] && strcmp(arguments[index], word) == 0;
}

/* A disabled site does not call it. */
static uint64_t counted(uint64_t value)
{
    ++*total;
    return value;
}

static void emit(long count)
{
    while (count-- > 0)
        TBUS_MARK("count", TBUS_U64("n", counted(next++)));
}

static void report(void)
{
    printf("%llu\n", (unsigned long long)*total);
    fflush(stdout);
}

static pthread_t start(void *(*work)(void *), long argument)
{
    pthread_t thread;
    MUST((errno = pthread_create(&thread, NULL, work, (void *)argument)) == 0);
    return thread;
}

static void *emit_some(void *count)
{
    emit((long)count);
    return NULL;
}

static void *emit_until_stopped(void *unused)
{
    for (; !stopping; usleep(1))
        emit(20);
    return NULL;
}

static void reap(pid_t child)
{
    int status;
    MUST(waitpid(child, &status, 0) == child && status == 0);
}

static void on_demand(void)
{
    for (char line[32]; fgets(line, sizeof line, stdin); report())
        emit(strtol(line, NULL, 10));
}

/* fork|clone CHILDREN */
static void forking(void)
{
    pthread_t other = start(emit_until_stopped, 0);
    for (long left = number(1); left > 0; left--) {
        emit(3);
        pid_t child = is(0, "clone") ? (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) : fork();
        if (child == 0) {
            next = 0;
            emit(10);
            tbus_close();
            _exit(0);
        }
        reap(child);
    }
    stopping = true;
    pthread_join(other, NULL);
}

/* Emits, leaves its parent, and waits for as long as its site is disabled. */
static void daemonizing(void)
{
    emit(5);
    MUST(daemon(1, 1) == 0);
    next = 0;
    for (alarm(120); next < 5; usleep(1000))
        emit(1);
}

/* setuid|FOLDER [prepared] */
static void confined(void)
{
    pid_t child = fork();
    if (child == 0) {
        MUST(!is(1, "prepared") || tbus_thread_open("worker") == 0);
        MUST(is(0, "setuid") ? setuid(NOBODY) == 0 : chroot(arguments[0]) == 0);
        emit(10);
        _exit(0);
    }
    reap(child);
}

static void executing(void)
{
    emit(7);
    execv(arguments[0], arguments);
}

/* FILE */
static void closing_descriptors(void)
{
    emit(5);
    closefrom(3);
    for (int fd = 3; fd < 20; fd++)
        MUST(open(arguments[0], O_RDWR) == fd);
    pthread_join(start(emit_some, 5), NULL);
    emit(5);
    tbus_close();
    for (int fd = 3; fd < 20; fd++)
        MUST(lseek(fd, 0, SEEK_CUR) == 0);
}

/* CYCLES FUNCTION PLUGIN... */
static void loading(void)
{
    for (long left = number(0); left > 0; left--) {
        for (char **path = arguments + 2; *path; path++) {
            void *plugin = dlopen(*path, RTLD_NOW);
            MUST(plugin);
            *total += (uint64_t)((int (*)(void))dlsym(plugin, arguments[1]))();
            dlclose(plugin);
        }
    }
    MUST(pthread_key_create(&(pthread_key_t){0}, NULL) == 0);
}

static pthread_key_t late_key;

/* Runs after libbus's own destructor, in every round. */
static void emit_while_leaving(void *again)
{
    emit(1);
    usleep(200);
    emit(1);
    pthread_setspecific(late_key, again);
}

static void *leave_slowly(void *emits_first)
{
    emit((long)emits_first);
    pthread_setspecific(late_key, &late_key);
    return NULL;
}

static void emit_at_exit(void)
{
    emit(1);
    report();
}

__attribute__((constructor)) static void before_main(int argc, char **argv)
{
    total = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (argc > 1 && strcmp(argv[1], "edges") == 0 && tbus_open(NULL) == 0)
        emit(1);
}

static void edges(void)
{
    pthread_key_create(&late_key, emit_while_leaving);
    pthread_t threads[40];
    for (int i = 0; i < 40; usleep(100), i++)
        threads[i] = start(leave_slowly, i % 2);
    for (int i = 0; i < 40; i++)
        pthread_join(threads[i], NULL);
    atexit(emit_at_exit);
}

static void *emit_for_ever(void *unused)
{
    while (!stopping) {
        TBUS_SCOPE("racing", TBUS_STR("text", "long enough for a second record"));
    }
    return NULL;
}

/* TIMES. A new name needs a new region. It then exits under the threads' feet. */
static void reopening(void)
{
    start(emit_for_ever, 0);
    start(emit_for_ever, 0);
    for (long left = number(0); left > 0; left--) {
        /* Without a pause, a thread that waited for one region wakes while the next is made. */
        if (left % 8 >= 4)
            usleep(300);
        tbus_close();
        const char *name = left % 3 ? "one" : "other";
        MUST(tbus_open(&(struct tbus_options){sizeof(struct tbus_options), .name = name}) == 0);
    }
}

static atomic_long signals;

static void emit_in_handler(int unused)
{
    TBUS_MARK("signal", TBUS_U64("count", counted((uint64_t)++signals)),
              TBUS_STR("text", "handler"));
}

static void *emit_under_signals(void *unused)
{
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
    for (int i = 0; i < 200; i++) {
        errno = EDOM;
        emit(1);
        MUST(errno == EDOM);
    }
    return NULL;
}

/* SIGNALS. They all go to new threads, and so also into their first events. */
static void signalled(void)
{
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = emit_in_handler}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL);
    while (signals < number(0))
        pthread_join(start(emit_under_signals, 0), NULL);
}

static void short_threads(void)
{
    for (long left = number(0); left > 0; left--)
        pthread_join(start(emit_some, 1), NULL);
}

static atomic_int reuses;

static void *emit_if_reused(void *unused)
{
    if (gettid() == REUSED_ID) {
        emit(1);
        reuses++;
    }
    return NULL;
}

/* In a PID namespace of its own, it can choose the next thread's id, once the kernel frees that. */
static void reused_id(void)
{
    while (reuses < 2) {
        int fd = open("/proc/sys/kernel/ns_last_pid", O_WRONLY);
        MUST(fd >= 0 && dprintf(fd, "%d", REUSED_ID - 1) > 0 && close(fd) == 0);
        pthread_join(start(emit_if_reused, 0), NULL);
    }
}

/* NAMES, as a JIT gives them. */
static void naming_code(void)
{
    for (long i = 1; i <= number(0); i++)
        MUST(tbus_name_code((void *)(i * PAGE), PAGE, __func__) == 0);
    on_demand();
}

/* The event ends in zeros. */
static void zeros(void)
{
    TBUS_MARK("count", TBUS_U64("n", counted(next++)), TBUS_BYTES("data", "marker\0\0\0", 9));
}

static pthread_barrier_t all_alive;

static void *emit_and_stay(void *unused)
{
    emit(1);
    pthread_barrier_wait(&all_alive);
    emit(1);
    return NULL;
}

static void live_threads(void)
{
    pthread_t *threads = calloc((size_t)number(0), sizeof *threads);
    pthread_barrier_init(&all_alive, NULL, (unsigned)number(0));
    for (long i = 0; i < number(0); i++)
        threads[i] = start(emit_and_stay, 0);
    for (long i = 0; i < number(0); i++)
        pthread_join(threads[i], NULL);
    free(threads);
}

static void short_processes(void)
{
    for (long left = number(0); left > 0; left--) {
        pid_t child = fork();
        if (child == 0) {
            emit(1);
            _exit(0);
        }
        reap(child);
    }
}

/* sleep|_exit|abort */
static void last_words(void)
{
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    emit(1);
    report();
    while (is(0, "sleep"))
        pause();
    if (is(0, "abort"))
        abort();
    _exit(0);
}

static void *trap;
static sigjmp_buf escape;

static void spring_trap(int unused)
{
    if (is(0, "jump"))
        siglongjmp(escape, 1);
    raise(SIGSTOP);
    mprotect(trap, PAGE, PROT_READ);
}

/* stop|jump. The event faults when half of it is in the ring. */
static void interrupted(void)
{
    trap = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = spring_trap}, NULL);
    emit(1);
    if (sigsetjmp(escape, 1) == 0) {
        TBUS_MARK("count", TBUS_U64("n", next), TBUS_BYTES("data", trap, 100));
        ++*total;
        next++;
    }
    emit(2);
    tbus_thread_open(NULL);
    emit(3);
}

static int64_t monotonic(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* EVENTS. Prints the kernel's time before and after each. */
static void timed(void)
{
    for (long left = number(0); left > 0; usleep(1000), left--) {
        long long before = monotonic();
        emit(1);
        printf("%lld %lld\n", before, (long long)monotonic());
    }
}

static void await_line(void)
{
    report();
    char line[32];
    MUST(fgets(line, sizeof line, stdin));
}

static atomic_bool pauses_in_tgkill;

/* libbus calls this once it has judged that an ended thread's ring has room. */
int tgkill(pid_t tgid, pid_t tid, int signal)
{
    if (atomic_exchange(&pauses_in_tgkill, false))
        await_line();
    return (int)syscall(SYS_tgkill, tgid, tid, signal);
}

static void *emit_and_name(void *id)
{
    *(pid_t *)id = gettid();
    emit(number(0));
    return NULL;
}

/* FIRST SECOND: the events of two threads, of which the second pauses as it chooses a ring */
static void successive_threads(void)
{
    pid_t first;
    pthread_join(start(emit_and_name, (long)&first), NULL);
    while (tgkill(getpid(), first, 0) == 0)
        sched_yield();
    await_line();
    pauses_in_tgkill = true;
    pthread_join(start(emit_some, number(1)), NULL);
}

static const struct {
    const char *name;
    void (*run)(void);
} cases[] = {
    {"on-demand", on_demand},
    {"forking", forking},
    {"daemonizing", daemonizing},
    {"confined", confined},
    {"executing", executing},
    {"closing", closing_descriptors},
    {"loading", loading},
    {"edges", edges},
    {"reopening", reopening},
    {"signalled", signalled},
    {"short-threads", short_threads},
    {"reused-id", reused_id},
    {"successive-threads", successive_threads},
    {"naming-code", naming_code},
    {"zeros", zeros},
    {"live-threads", live_threads},
    {"short-processes", short_processes},
    {"last-words", last_words},
    {"interrupted", interrupted},
    {"timed", timed},
};

int main(int argc, char **argv)
{
    MUST(argc > 1);
    arguments = argv + 2;
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    if (getenv("NO_DESCRIPTORS"))
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, files.rlim_max});
    int error = tbus_open(NULL);
    setrlimit(RLIMIT_NOFILE, &files);
    if (error)
        printf("%s\n", strerrorname_np(-error));
    if (is(-1, "count"))
        emit(number(0));
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        if (is(-1, cases[i].name))
            cases[i].run();
    report();
    return 0;
}
