/*
 * Runs a plan of causes.py, a program that has one span: causes PLAN, in a folder of its own.
 *
 * An actor is a thread or a process with a list of actions. Actor 0 makes the requests. Each action
 * runs in one of many like functions, which the plan chooses, so a function's name says nothing of
 * its part. The program ends by printing how long each request took by its own clock.
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <tracebus/bus.h>

#include "common.h"

enum {
    MAX_ACTORS = 16,
    MAX_ACTIONS = 1024,
    MAX_OBJECTS = 32,
    BUFFER_SIZE = 1 << 20
};

/* In the order of ACTIONS in causes.py, which describes them. */
enum action_code {
    DO_BEGIN,
    DO_END,
    DO_MARK,
    DO_COMPUTE,
    DO_SEARCH,
    DO_RANDOM,
    DO_FAULT,
    DO_SLEEP,
    DO_POLL,
    DO_EPOLL,
    DO_SYNC,
    DO_LOCK,
    DO_UNLOCK,
    DO_READ_LOCK,
    DO_WRITE_LOCK,
    DO_RW_UNLOCK,
    DO_AWAIT,
    DO_SIGNAL,
    DO_WAIT,
    DO_POST,
    DO_RECEIVE,
    DO_SEND,
    DO_FLOCK,
    DO_RECORD_LOCK,
    DO_KILL,
    DO_RUN_CHILD,
    DO_RUN_THREAD,
    DO_PIN,
    DO_BE_NICE,
    DO_JOIN_CGROUP
};

enum actor_start {
    START_THREAD,
    START_PROCESS,
    START_LATER
};

enum channel_kind {
    CHANNEL_PIPE,
    CHANNEL_UNIX,
    CHANNEL_TCP,
    CHANNEL_SILENT,
    CHANNEL_COUNT
};

struct action {
    uint64_t function, code, a, b;
};

struct actor {
    char name[16];
    uint64_t start, count;
    struct action actions[MAX_ACTIONS];
};

static struct actor actors[MAX_ACTORS];
static sem_t *semaphores; /* the only objects that processes share */
static pthread_mutex_t mutexes[MAX_OBJECTS], condition_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static bool signalled;
static int channels[CHANNEL_COUNT][2], epoll_fd;
static _Thread_local int file_fd;
static char buffer[BUFFER_SIZE], cgroup_file[4096];
static pid_t main_pid;
static cpu_set_t all_cpus;
static int64_t took[MAX_ACTIONS];
static size_t request_count;

static void *run_actor(void *argument);

static bool has_cpu_time_left(int64_t *end, uint64_t us)
{
    int64_t used = now(CLOCK_THREAD_CPUTIME_ID);
    if (!*end)
        *end = used + (int64_t)us * 1000;
    return used < *end;
}

/* A clock that stands while this thread waits for a CPU, so that such a wait lengthens a stall. */
static int64_t undelayed_time(void)
{
    char text[128] = "", *waited;
    int fd = open("/proc/thread-self/schedstat", O_RDONLY);
    require(fd >= 0 && read(fd, text, sizeof text - 1) > 0 && close(fd) == 0, "schedstat");
    strtoll(text, &waited, 10);
    return now(CLOCK_MONOTONIC) - strtoll(waited, NULL, 10);
}

/* Each actor opens it anew, as a lock on a file belongs to the open file. */
static int open_file(const char *name)
{
    if (!file_fd)
        file_fd = open(name, O_RDWR | O_CREAT, 0600);
    require(file_fd > 0, name);
    return file_fd;
}

static pid_t fork_actor(struct actor *actor)
{
    pid_t child = fork();
    require(child >= 0, "fork");
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        run_actor(actor);
        _exit(0);
    }
    return child;
}

static pthread_t start_actor(struct actor *actor)
{
    pthread_t thread;
    require(pthread_create(&thread, NULL, run_actor, actor) == 0, "pthread_create");
    return thread;
}

/* Reading it takes a fault for each page, and no memory. */
static const char *map_untouched(void)
{
    const size_t size = (size_t)16 << 30;
    char *pages = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(pages != MAP_FAILED, "mmap");
    madvise(pages, size, MADV_NOHUGEPAGE);
    return pages;
}

/*
 * A macro, so that the work lies in the chosen function itself and not in one that is inlined
 * there. Nothing is a tail call, which would take the function off the stack.
 */
#define DEFINE_FUNCTION(name)                                                                     \
    __attribute__((noinline)) static void name(const struct action *action)                       \
    {                                                                                             \
        const uint64_t a = action->a, b = action->b;                                              \
        int64_t end = 0;                                                                          \
        char byte = 0;                                                                            \
        switch (action->code) {                                                                   \
        case DO_COMPUTE:                                                                          \
            while (has_cpu_time_left(&end, a))                                                    \
                for (volatile int i = 0; i < 20000; i++)                                          \
                    continue;                                                                     \
            break;                                                                                \
        case DO_SEARCH:                                                                           \
            while (has_cpu_time_left(&end, a))                                                    \
                require(!memmem(buffer, sizeof buffer / 4, "needle", 6), "memmem");               \
            break;                                                                                \
        case DO_RANDOM:                                                                           \
            for (char bytes[1 << 16]; has_cpu_time_left(&end, a);)                                \
                require(getrandom(bytes, sizeof bytes, 0) > 0, "getrandom");                      \
            break;                                                                                \
        case DO_FAULT:                                                                            \
            for (const volatile char *page = map_untouched(); has_cpu_time_left(&end, a);)        \
                for (int i = 0; i < 100; i++, page += 4096)                                       \
                    (void)*page;                                                                  \
            break;                                                                                \
        case DO_SLEEP:                                                                            \
            usleep(a);                                                                            \
            break;                                                                                \
        case DO_POLL:                                                                             \
            poll(&(struct pollfd){channels[CHANNEL_SILENT][0], POLLIN, 0}, 1, (int)(a / 1000));   \
            break;                                                                                \
        case DO_EPOLL:                                                                            \
            epoll_wait(epoll_fd, &(struct epoll_event){0}, 1, (int)(a / 1000));                   \
            break;                                                                                \
        case DO_SYNC:                                                                             \
            for (end = undelayed_time() + (int64_t)a * 1000; undelayed_time() < end;)             \
                require(pwrite(open_file("data"), buffer, b, 0) > 0 && !fsync(file_fd), "fsync"); \
            break;                                                                                \
        case DO_LOCK:                                                                             \
            pthread_mutex_lock(&mutexes[a]);                                                      \
            break;                                                                                \
        case DO_UNLOCK:                                                                           \
            pthread_mutex_unlock(&mutexes[a]);                                                    \
            break;                                                                                \
        case DO_READ_LOCK:                                                                        \
            pthread_rwlock_rdlock(&rwlock);                                                       \
            break;                                                                                \
        case DO_WRITE_LOCK:                                                                       \
            pthread_rwlock_wrlock(&rwlock);                                                       \
            break;                                                                                \
        case DO_RW_UNLOCK:                                                                        \
            pthread_rwlock_unlock(&rwlock);                                                       \
            break;                                                                                \
        case DO_AWAIT:                                                                            \
            for (pthread_mutex_lock(&condition_mutex); !signalled;)                               \
                pthread_cond_wait(&condition, &condition_mutex);                                  \
            pthread_mutex_unlock(&condition_mutex);                                               \
            break;                                                                                \
        case DO_SIGNAL:                                                                           \
            pthread_mutex_lock(&condition_mutex);                                                 \
            signalled = true;                                                                     \
            pthread_cond_signal(&condition);                                                      \
            pthread_mutex_unlock(&condition_mutex);                                               \
            break;                                                                                \
        case DO_WAIT:                                                                             \
            while (sem_wait(&semaphores[a]))                                                      \
                continue;                                                                         \
            break;                                                                                \
        case DO_POST:                                                                             \
            sem_post(&semaphores[a]);                                                             \
            break;                                                                                \
        case DO_RECEIVE:                                                                          \
            require(read(channels[a][0], &byte, 1) == 1, "read");                                 \
            break;                                                                                \
        case DO_SEND:                                                                             \
            require(write(channels[a][1], &byte, 1) == 1, "write");                               \
            break;                                                                                \
        case DO_FLOCK:                                                                            \
            require(!flock(open_file("lock"), a ? LOCK_EX : LOCK_UN), "flock");                   \
            break;                                                                                \
        case DO_RECORD_LOCK:                                                                      \
            require(!lockf(open_file("lock"), a ? F_LOCK : F_ULOCK, 0), "lockf");                 \
            break;                                                                                \
        case DO_KILL:                                                                             \
            kill(main_pid, (int)a);                                                               \
            break;                                                                                \
        case DO_RUN_CHILD:                                                                        \
            waitpid(fork_actor(&actors[a]), NULL, 0);                                             \
            break;                                                                                \
        case DO_RUN_THREAD:                                                                       \
            pthread_join(start_actor(&actors[a]), NULL);                                          \
            break;                                                                                \
        }                                                                                         \
        __asm__ volatile("" ::"r"(#name)); /* also keeps like functions from being merged */      \
    }

/* causes.py reads these names. */
/* clang-format off */
#define FUNCTIONS(X) \
    X(bafoluk) X(dezimax) X(fugarez) X(gilopak) X(kenusix) X(lorabez) X(mivetuk) X(nakodix) \
    X(pusefaz) X(ribomek) X(sodalix) X(tavunoz) X(vemikuk) X(zolapex) X(bigeruz) X(dunasok) \
    X(femolix) X(gaturez) X(kopizak) X(lesudox) X(mubinez) X(norefak) X(pidagux) X(rutemoz)
/* clang-format on */
#define LIST_FUNCTION(name) name,

FUNCTIONS(DEFINE_FUNCTION)
static void (*const functions[])(const struct action *) = {FUNCTIONS(LIST_FUNCTION)};

static void join_cgroup(void)
{
    FILE *file = fopen(cgroup_file, "w");
    require(file && fprintf(file, "%d\n", getpid()) > 0 && fclose(file) == 0, cgroup_file);
}

static void *run_actor(void *argument)
{
    const struct actor *actor = argument;
    prctl(PR_SET_NAME, actor->name);
    file_fd = 0;
    for (const struct action *action = actor->actions; action < actor->actions + actor->count;
         action++) {
        switch (action->code) {
        case DO_BEGIN:
            took[request_count] = -now(CLOCK_MONOTONIC);
            TBUS_BEGIN("request", TBUS_U64("n", request_count));
            break;
        case DO_END:
            TBUS_END("request");
            took[request_count++] += now(CLOCK_MONOTONIC);
            break;
        case DO_MARK:
            TBUS_MARK("started");
            break;
        case DO_PIN:
            pin_to_one_of(all_cpus, action->a);
            break;
        case DO_BE_NICE:
            setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + 15);
            break;
        case DO_JOIN_CGROUP:
            join_cgroup();
            break;
        default:
            functions[action->function](action);
        }
    }
    return NULL;
}

static void connect_over_loopback(int ends[2])
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    ends[1] = socket(AF_INET, SOCK_STREAM, 0);
    require(bind(listener, (struct sockaddr *)&address, size) == 0 && listen(listener, 1) == 0 &&
                getsockname(listener, (struct sockaddr *)&address, &size) == 0 &&
                connect(ends[1], (struct sockaddr *)&address, size) == 0,
            "connect");
    ends[0] = accept(listener, NULL, NULL);
    close(listener);
}

static void make_objects(void)
{
    semaphores = mmap(NULL, MAX_OBJECTS * sizeof *semaphores, PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(semaphores != MAP_FAILED, "mmap");
    for (int i = 0; i < MAX_OBJECTS; i++) {
        sem_init(&semaphores[i], 1, 0);
        pthread_mutex_init(&mutexes[i], NULL);
    }
    require(pipe(channels[CHANNEL_PIPE]) == 0 && pipe(channels[CHANNEL_SILENT]) == 0 &&
                socketpair(AF_UNIX, SOCK_STREAM, 0, channels[CHANNEL_UNIX]) == 0,
            "pipe");
    connect_over_loopback(channels[CHANNEL_TCP]);
    epoll_fd = epoll_create1(0);
    epoll_ctl(epoll_fd, EPOLL_CTL_ADD, channels[CHANNEL_SILENT][0],
              &(struct epoll_event){.events = EPOLLIN});
    memset(buffer, 'e', sizeof buffer);
    main_pid = getpid();
    sched_getaffinity(0, sizeof all_cpus, &all_cpus);
}

static size_t read_plan(const char *path)
{
    FILE *plan = fopen(path, "r");
    require(plan && fscanf(plan, "%4095s", cgroup_file) == 1, path);
    size_t count = read_number(plan, MAX_ACTORS);
    for (struct actor *actor = actors; actor < actors + count; actor++) {
        require(fscanf(plan, "%15s", actor->name) == 1, "actor");
        actor->start = read_number(plan, START_LATER);
        actor->count = read_number(plan, MAX_ACTIONS);
        for (struct action *action = actor->actions; action < actor->actions + actor->count;
             action++) {
            action->function = read_number(plan, sizeof functions / sizeof *functions - 1);
            action->code = read_number(plan, DO_JOIN_CGROUP);
            action->a = read_number(plan, UINT32_MAX);
            action->b = read_number(plan, BUFFER_SIZE);
        }
    }
    fclose(plan);
    return count;
}

int main(int argc, char **argv)
{
    require(argc == 2, "usage: causes PLAN");
    size_t count = read_plan(argv[1]), thread_count = 0;
    pthread_t threads[MAX_ACTORS];
    alarm(60);
    make_objects();
    prctl(PR_SET_NAME, actors[0].name);
    require(tbus_open(NULL) == 0, "tbus_open");
    for (size_t i = 1; i < count; i++)
        if (actors[i].start == START_PROCESS)
            fork_actor(&actors[i]);
    for (size_t i = 1; i < count; i++)
        if (actors[i].start == START_THREAD)
            threads[thread_count++] = start_actor(&actors[i]);
    run_actor(&actors[0]);
    while (thread_count)
        pthread_join(threads[--thread_count], NULL);
    for (int status; wait(&status) > 0;)
        require(status == 0, "a process failed");
    for (size_t i = 0; i < request_count; i++)
        printf("%lld\n", (long long)took[i]);
}
