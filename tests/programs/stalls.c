/*
 * For test_causes.py: a program with one span, "request", that stalls in the way its argument
 * names. Whoever else takes part emits nothing. A stall lasts until a line comes on standard input,
 * so a test can wait for writerd to have seen it. Before each stall it prints its pid.
 */
#include <alloca.h>
#include <fcntl.h>
#include <limits.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <tracebus/bus.h>
#include <unistd.h>

/* It keeps its frame: it is not inlined, and the barrier after its last call is no tail call. */
#define FRAME __attribute__((noinline)) static void
#define BARRIER() __asm__ volatile("" ::: "memory")

#define MUST(condition)         \
    do {                        \
        if (!(condition)) {     \
            perror(#condition); \
            exit(1);            \
        }                       \
    } while (0)

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
static sem_t semaphore, has_begun;
static int ends[2];
static atomic_bool is_over;

/* What a file must never hold: it lies on the stack of every stall. */
static const char secret[] = "Swordfish-on-the-stack";

FRAME await_line(void)
{
    for (char byte = 0; byte != '\n' && read(STDIN_FILENO, &byte, 1) == 1;)
        continue;
    is_over = true;
}

FRAME write_manifest(void)
{
    sem_post(&has_begun);
    await_line();
    BARRIER();
}

static void *janitor(void *act)
{
    prctl(PR_SET_NAME, "janitor");
    ((void (*)(void))act)();
    return NULL;
}

static pthread_t start_janitor(void (*act)(void))
{
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, janitor, act) == 0);
    sem_wait(&has_begun);
    return thread;
}

static void hold_mutex(void)
{
    pthread_mutex_lock(&mutex);
    write_manifest();
    pthread_mutex_unlock(&mutex);
}

FRAME cache_get(void)
{
    pthread_mutex_lock(&mutex);
    pthread_mutex_unlock(&mutex);
    BARRIER();
}

static void hold_special_mutex(int robustness, int protocol)
{
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setrobust(&attributes, robustness);
    pthread_mutexattr_setprotocol(&attributes, protocol);
    pthread_mutex_init(&mutex, &attributes);
    hold_mutex();
}

static void hold_robust_mutex(void)
{
    hold_special_mutex(PTHREAD_MUTEX_ROBUST, PTHREAD_PRIO_NONE);
}

static void hold_inheriting_mutex(void)
{
    hold_special_mutex(PTHREAD_MUTEX_STALLED, PTHREAD_PRIO_INHERIT);
}

static void hold_rwlock(void)
{
    pthread_rwlock_wrlock(&rwlock);
    write_manifest();
    pthread_rwlock_unlock(&rwlock);
}

FRAME read_table(void)
{
    pthread_rwlock_rdlock(&rwlock);
    pthread_rwlock_unlock(&rwlock);
    BARRIER();
}

static void signal_condition(void)
{
    write_manifest();
    pthread_mutex_lock(&mutex);
    pthread_cond_signal(&condition);
    pthread_mutex_unlock(&mutex);
}

FRAME await_condition(void)
{
    pthread_mutex_lock(&mutex);
    while (!is_over)
        pthread_cond_wait(&condition, &mutex);
    pthread_mutex_unlock(&mutex);
    BARRIER();
}

static void post_semaphore(void)
{
    write_manifest();
    sem_post(&semaphore);
}

FRAME take_permit(void)
{
    sem_wait(&semaphore);
    BARRIER();
}

static void answer(void)
{
    write_manifest();
    MUST(write(ends[1], "", 1) == 1);
}

static void answer_on_pipe(void)
{
    MUST(pipe(ends) == 0);
    answer();
}

static void connect_ends(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    ends[0] = socket(AF_INET, SOCK_STREAM, 0);
    MUST(bind(listener, (struct sockaddr *)&address, size) == 0 && listen(listener, 1) == 0);
    MUST(getsockname(listener, (struct sockaddr *)&address, &size) == 0);
    MUST(connect(ends[0], (struct sockaddr *)&address, size) == 0);
    ends[1] = accept(listener, NULL, NULL);
}

static void answer_on_loopback(void)
{
    connect_ends();
    answer();
}

FRAME read_reply(void)
{
    char byte;
    MUST(read(ends[0], &byte, 1) == 1);
}

FRAME poll_reply(void)
{
    MUST(poll(&(struct pollfd){.fd = ends[0], .events = POLLIN}, 1, -1) == 1);
}

/* Its frame is larger than any copy of the stack. */
FRAME read_into_large_buffer(void)
{
    char buffer[100000];
    MUST(read(ends[0], buffer, sizeof buffer) == 1);
}

/* Only the frame pointer leads out of its frame, and /proc does not give that register. */
FRAME read_into_alloca(void)
{
    static volatile size_t size = 1000;
    MUST(read(ends[0], alloca(size), size) == 1);
}

FRAME parse_reply(void)
{
    read_into_alloca();
    BARRIER();
}

FRAME back_off(void)
{
    while (!is_over)
        usleep(30000);
    BARRIER();
}

FRAME time_out(void)
{
    MUST(pipe(ends) == 0);
    while (!is_over)
        poll(&(struct pollfd){.fd = ends[0], .events = POLLIN}, 1, 60);
    BARRIER();
}

static void *spin(void *unused)
{
    prctl(PR_SET_NAME, "spinner");
    while (!is_over)
        continue;
    return NULL;
}

/* Its waits all time out, while another thread runs. */
FRAME miss_deadlines(void)
{
    pthread_t spinner;
    MUST(pthread_create(&spinner, NULL, spin, NULL) == 0);
    while (!is_over) {
        struct timespec deadline;
        clock_gettime(CLOCK_REALTIME, &deadline);
        long nanoseconds = deadline.tv_nsec + 60000000;
        deadline =
            (struct timespec){deadline.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
        sem_timedwait(&semaphore, &deadline);
    }
    pthread_detach(spinner);
}

static void ignore_signal(int number)
{
}

/* Its waits are all ended by a timer's signal, while another thread runs. */
FRAME be_interrupted(void)
{
    pthread_t spinner;
    timer_t timer;
    struct sigevent to_self = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGALRM};
    to_self._sigev_un._tid = gettid();
    const struct timespec period = {.tv_nsec = 30000000};
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore_signal}, NULL);
    MUST(pthread_create(&spinner, NULL, spin, NULL) == 0);
    MUST(timer_create(CLOCK_MONOTONIC, &to_self, &timer) == 0);
    timer_settime(timer, 0, &(struct itimerspec){period, period}, NULL);
    while (!is_over)
        sem_wait(&semaphore);
    timer_delete(timer);
    pthread_detach(spinner);
}

/* Posts the semaphore again and again, or if there is none, writes to ends[1]. */
static void *tick(void *permits)
{
    prctl(PR_SET_NAME, "ticker");
    for (;;) {
        usleep(25000 + (useconds_t)getpid() % 16 * 1000); /* so that two tickers drift apart */
        MUST(permits ? sem_post(permits) == 0 : write(ends[1], "", 1) == 1);
    }
}

FRAME await_ticks(sem_t *permits)
{
    for (char byte; !is_over;)
        MUST(permits ? sem_wait(permits) == 0 : read(ends[0], &byte, 1) == 1);
}

FRAME await_ticking_child(sem_t *permits)
{
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        tick(permits);
    }
    await_ticks(permits);
    MUST(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);
}

FRAME repeat_semaphore(void)
{
    pthread_t ticker;
    MUST(pthread_create(&ticker, NULL, tick, &semaphore) == 0 && pthread_detach(ticker) == 0);
    await_ticks(&semaphore);
}

FRAME repeat_shared_semaphore(void)
{
    sem_t *permits =
        mmap(NULL, sizeof *permits, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    MUST(permits != MAP_FAILED && sem_init(permits, 1, 0) == 0);
    await_ticking_child(permits);
}

FRAME repeat_pipe(void)
{
    MUST(pipe(ends) == 0);
    await_ticking_child(NULL);
}

FRAME repeat_unix(void)
{
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    await_ticking_child(NULL);
}

FRAME repeat_tcp(void)
{
    connect_ends();
    await_ticking_child(NULL);
}

FRAME join_worker(void)
{
    pthread_join(start_janitor(write_manifest), NULL);
    BARRIER();
}

static pid_t start_child(const char *locked_file)
{
    char byte;
    MUST(pipe(ends) == 0);
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_NAME, "janitor");
        MUST(!locked_file || flock(open(locked_file, O_RDONLY), LOCK_EX) == 0);
        MUST(write(ends[1], "", 1) == 1);
        write_manifest();
        _exit(0);
    }
    MUST(read(ends[0], &byte, 1) == 1);
    return child;
}

FRAME reap_child(void)
{
    start_child(NULL);
    MUST(wait(NULL) > 0);
}

FRAME lock_file(void)
{
    char path[] = "/tmp/tracebus-lock-XXXXXX";
    int fd = mkstemp(path);
    pid_t child = start_child(path);
    MUST(flock(fd, LOCK_EX) == 0 && unlink(path) == 0 && waitpid(child, NULL, 0) == child);
}

FRAME be_stopped(void)
{
    MUST(raise(SIGSTOP) == 0);
}

static int compare_keys(const void *a, const void *b)
{
    for (volatile int i = 0; i < 20000; i++)
        continue;
    return *(const int *)a - *(const int *)b;
}

FRAME sort_keys(void)
{
    for (int keys[] = {5, 3, 8, 1, 9, 2}; !is_over;)
        /* NOLINTNEXTLINE(bugprone-signal-handler,cert-sig30-c): the signal comes from raise() */
        qsort(keys, sizeof keys / sizeof *keys, sizeof *keys, compare_keys);
    BARRIER();
}

static void sort_in_handler(int signal)
{
    sort_keys();
    BARRIER();
}

FRAME take_signal(void)
{
    signal(SIGUSR1, sort_in_handler);
    MUST(raise(SIGUSR1) == 0);
}

FRAME make_keys(void)
{
    static char keys[1 << 20];
    while (!is_over)
        MUST(getrandom(keys, sizeof keys, 0) > 0);
}

static int shared_file;

static void *write_much(void *unused)
{
    static char zeros[8 << 20];
    while (!is_over)
        MUST(lseek(shared_file, 0, SEEK_SET) == 0 && write(shared_file, zeros, sizeof zeros) > 0);
    return NULL;
}

/* The two threads take turns at the kernel's lock on the descriptor's position. */
FRAME append_to_log(void)
{
    pthread_t writer;
    shared_file = fileno(tmpfile());
    MUST(pthread_create(&writer, NULL, write_much, NULL) == 0);
    while (!is_over)
        MUST(write(shared_file, "", 1) == 1);
    pthread_join(writer, NULL);
}

static void *protect_arena(void *unused)
{
    const size_t size = 64 << 20;
    void *arena = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(arena, size, MADV_NOHUGEPAGE);
    memset(arena, 1, size);
    for (int turn = 0; !is_over; turn++)
        MUST(mprotect(arena, size, turn % 2 ? PROT_READ : PROT_NONE) == 0);
    return NULL;
}

/* It keeps waiting for the lock on its memory, and so does whoever looks at its stack. */
FRAME map_buffers(void)
{
    pthread_t other;
    MUST(pthread_create(&other, NULL, protect_arena, NULL) == 0);
    for (; !is_over; usleep(500))
        munmap(mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1);
    pthread_join(other, NULL);
}

FRAME grow_arena(void)
{
    const size_t size = 8 << 20;
    while (!is_over) {
        volatile char *arena =
            mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        madvise((void *)arena, size, MADV_NOHUGEPAGE);
        for (size_t i = 0; i < size; i += 4096)
            arena[i] = 1;
        munmap((void *)arena, size);
    }
}

static void *echo(void *pipes)
{
    for (char byte; read(((int *)pipes)[0], &byte, 1) == 1;)
        MUST(write(((int *)pipes)[3], &byte, 1) == 1);
    return NULL;
}

/* Switches as fast as it can, for so many rounds or until the stall is over. */
FRAME pass_bytes(long rounds)
{
    static int pipes[4];
    pthread_t partner;
    MUST(pipe(pipes) == 0 && pipe(pipes + 2) == 0);
    MUST(pthread_create(&partner, NULL, echo, pipes) == 0);
    char byte = 0;
    for (long i = 0; i < rounds && !is_over; i++)
        MUST(write(pipes[1], &byte, 1) == 1 && read(pipes[2], &byte, 1) == 1);
}

FRAME keep_switching(void)
{
    pass_bytes(LONG_MAX);
    BARRIER();
}

FRAME chatter(void)
{
    pass_bytes(3000);
    cache_get();
    BARRIER();
}

static void *doze(void *unused)
{
    usleep(1500);
    return NULL;
}

/* Threads whose stacks are unmapped as soon as they end, and children that exec or exit at once. */
FRAME churn(void)
{
    const size_t size = 1 << 20;
    for (int round = 0; !is_over; round++) {
        void *stack = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        pthread_attr_t attributes;
        pthread_t thread;
        pthread_attr_init(&attributes);
        pthread_attr_setstack(&attributes, stack, size);
        MUST(pthread_create(&thread, &attributes, doze, NULL) == 0);
        pthread_join(thread, NULL);
        pthread_attr_destroy(&attributes);
        munmap(stack, size);
        pid_t child = fork();
        if (child == 0) {
            doze(NULL);
            if (round % 2)
                execlp("sleep", "sleep", "0.001", (char *)NULL);
            _exit(0);
        }
        MUST(waitpid(child, NULL, 0) == child);
    }
}

static const struct stall {
    const char *name;
    void (*stall)(void);
    void (*janitor)(void);
} stalls[] = {
    {"mutex", cache_get, hold_mutex},
    {"robust", cache_get, hold_robust_mutex},
    {"inheriting", cache_get, hold_inheriting_mutex},
    {"rwlock", read_table, hold_rwlock},
    {"condition", await_condition, signal_condition},
    {"semaphore", take_permit, post_semaphore},
    {"pipe", read_reply, answer_on_pipe},
    {"socket", read_reply, answer_on_loopback},
    {"poll", poll_reply, answer_on_pipe},
    {"large", read_into_large_buffer, answer_on_pipe},
    {"alloca", parse_reply, answer_on_pipe},
    {"sleep", back_off, write_manifest},
    {"timeout", time_out, write_manifest},
    {"deadline", miss_deadlines, write_manifest},
    {"interrupted", be_interrupted, write_manifest},
    {"repeat semaphore", repeat_semaphore, write_manifest},
    {"repeat shared semaphore", repeat_shared_semaphore, write_manifest},
    {"repeat pipe", repeat_pipe, write_manifest},
    {"repeat unix", repeat_unix, write_manifest},
    {"repeat tcp", repeat_tcp, write_manifest},
    {"join", join_worker},
    {"child", reap_child},
    {"flock", lock_file},
    {"stop", be_stopped},
    {"compute", sort_keys, write_manifest},
    {"handler", take_signal, write_manifest},
    {"syscall", make_keys, write_manifest},
    {"faults", grow_arena, write_manifest},
    {"shared file", append_to_log, write_manifest},
    {"memory lock", map_buffers, write_manifest},
    {"chatter", chatter, hold_mutex},
    {"switching", keep_switching, write_manifest},
    {"churn", churn, write_manifest},
};

FRAME serve(const struct stall *stall)
{
    volatile char on_stack[sizeof secret];
    for (size_t i = 0; i < sizeof secret; i++)
        on_stack[i] = secret[i];
    TBUS_SCOPE("request", TBUS_STR("stall", stall->name));
    stall->stall();
    (void)on_stack[0];
}

int main(int argc, char **argv)
{
    MUST(tbus_open(NULL) == 0);
    sem_init(&semaphore, 0, 0);
    sem_init(&has_begun, 0, 0);
    for (int i = 1; i < argc; i++) {
        const struct stall *stall = stalls;
        while (strcmp(stall->name, argv[i]) != 0)
            MUST(++stall < stalls + sizeof stalls / sizeof *stalls);
        is_over = false;
        pthread_mutex_init(&mutex, NULL);
        pthread_t thread = stall->janitor ? start_janitor(stall->janitor) : 0;
        printf("%d\n", getpid());
        fflush(stdout);
        serve(stall);
        if (stall->janitor)
            pthread_join(thread, NULL);
    }
    TBUS_TRIGGER("done");
    return 0;
}
