#include "writerd/handover.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/message.h"
#include "common/ticks.h"
#include "writerd/store/pending.h"

#define FIRST_BACKOFF (250 * MILLISECOND)
#define LONGEST_BACKOFF (300 * SECOND)
#define STOP_GRACE (5 * SECOND) /* leaves room within the 10 s that `docker stop` gives */
#define KILL_GRACE SECOND       /* from the command's SIGTERM to its SIGKILL */

struct handover {
    struct folder *folder;
    char *script;
    pthread_t thread;
    sem_t wake;
    atomic_bool stopping;
    uint64_t newest_tried;

    pthread_mutex_t lock; /* for these two */
    pid_t child;          /* 0 unless it is still ours to signal */
    bool abandoned;
};

/* Whether the shell would expand its first argument somewhere in the command. */
static bool uses_argument(const char *command)
{
    bool in_single = false, in_double = false;
    for (const char *at = command; *at; at++) {
        if (*at == '\'' && !in_double)
            in_single = !in_single;
        else if (in_single)
            continue;
        else if (*at == '"')
            in_double = !in_double;
        else if (*at == '\\' && at[1])
            at++;
        else if (*at == '$' && strspn(at + 1 + (at[1] == '{'), "1@*") > 0)
            return true;
    }
    return false;
}

static char *script_for(const char *command)
{
    size_t size = strlen(command);
    /* After a newline the path would be a command of its own. */
    while (size > 0 && isspace((unsigned char)command[size - 1]))
        size--;
    return xasprintf("%.*s%s", (int)size, command, uses_argument(command) ? "" : " \"$1\"");
}

/* In a session of its own, it can be ended as a whole and cannot wait at a terminal's prompt. */
static int spawn_shell(pid_t *child, char *script, char *segment)
{
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);

    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

    char *const argv[] = {"sh", "-c", "--", script, "on-rotate", segment, NULL};
    int error = posix_spawn(child, "/bin/sh", &files, &attributes, argv, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return error;
}

/* Returns the command's wait status, or -errno. */
static int run_command(struct handover *handover, char *segment)
{
    pid_t child = 0;
    pthread_mutex_lock(&handover->lock);
    int error = handover->abandoned ? ECANCELED : spawn_shell(&child, handover->script, segment);
    handover->child = error ? 0 : child;
    pthread_mutex_unlock(&handover->lock);
    if (error)
        return -error;

    /* Its pid must stay taken for as long as handover_stop() may use it. */
    TEMP_FAILURE_RETRY(waitid(P_PID, (id_t)child, &(siginfo_t){0}, WEXITED | WNOWAIT));
    pthread_mutex_lock(&handover->lock);
    if (handover->abandoned)
        kill(-child, SIGKILL); /* whatever has outlived the shell */
    handover->child = 0;
    pthread_mutex_unlock(&handover->lock);
    int status;
    return waitpid(child, &status, 0) == child ? status : -errno;
}

static bool hand_over(struct handover *handover, char *segment)
{
    static int64_t last_said;
    int status = run_command(handover, segment);
    if (status == 0)
        pending_remove(segment);
    else if (status > 0)
        say_rarely(&last_said, "--on-rotate %s %d for %s; it will be tried again",
                   WIFEXITED(status) ? "exited with status" : "was ended by signal",
                   WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status), segment);
    else if (status != -ECANCELED)
        say_rarely(&last_said, "cannot run /bin/sh for --on-rotate: %s; it will be tried again",
                   strerror(-status));
    return status == 0;
}

/* Tries the new segments, and with `retry` the others too. Returns whether any is left. */
static bool make_pass(struct handover *handover, bool retry)
{
    bool left = false;
    struct segment_listing list = pending_list(handover->folder);
    for (size_t i = 0; i < list.files.count; i++) {
        const struct listed_segment *file = &list.files.items[i];
        bool is_new = file->number > handover->newest_tried;
        if (is_new)
            handover->newest_tried = file->number;
        left |= !(is_new || retry) || !hand_over(handover, file->path);
    }
    segment_listing_free(&list);
    return left;
}

static void *serve(void *context)
{
    struct handover *handover = context;
    int64_t backoff = FIRST_BACKOFF, retry_at = 0;
    while (!atomic_load(&handover->stopping)) {
        bool retry = tbus_monotonic_ns() >= retry_at;
        if (!make_pass(handover, retry)) {
            backoff = FIRST_BACKOFF;
            retry_at = INT64_MAX;
        } else if (retry || retry_at == INT64_MAX) {
            retry_at = tbus_monotonic_ns() + backoff;
            backoff = backoff < LONGEST_BACKOFF / 2 ? 2 * backoff : LONGEST_BACKOFF;
        }
        sem_clockwait(&handover->wake, CLOCK_MONOTONIC,
                      &(struct timespec){retry_at / SECOND, retry_at % SECOND});
        /* One pass serves every segment that has been sealed by now. */
        while (sem_trywait(&handover->wake) == 0)
            continue;
    }
    make_pass(handover, true);
    return NULL;
}

struct handover *handover_start(struct folder *folder, const char *command)
{
    if (!command)
        return NULL;
    signal(SIGCHLD, SIG_DFL); /* if it came ignored, the command would leave no status */
    struct handover *handover = xcalloc(1, sizeof *handover);
    *handover = (struct handover){folder, script_for(command), .lock = PTHREAD_MUTEX_INITIALIZER};
    sem_init(&handover->wake, 0, 0);
    folder->handover = &handover->wake;
    int error = pthread_create(&handover->thread, NULL, serve, handover);
    if (error)
        die(STATUS_FAILURE, "cannot start a thread: %s; raise the limit on tasks", strerror(error));
    return handover;
}

static bool ends_within(struct handover *handover, int64_t nanoseconds)
{
    int64_t until = tbus_monotonic_ns() + nanoseconds;
    return pthread_clockjoin_np(handover->thread, NULL, CLOCK_MONOTONIC,
                                &(struct timespec){until / SECOND, until % SECOND}) == 0;
}

static void abandon(struct handover *handover, int signal)
{
    pthread_mutex_lock(&handover->lock);
    handover->abandoned = true;
    if (handover->child)
        kill(-handover->child, signal);
    pthread_mutex_unlock(&handover->lock);
}

static void end_thread(struct handover *handover, const volatile sig_atomic_t *hurry)
{
    atomic_store(&handover->stopping, true);
    sem_post(&handover->wake);
    while (!*hurry)
        if (ends_within(handover, 100 * MILLISECOND))
            return;
    if (ends_within(handover, STOP_GRACE))
        return;
    abandon(handover, SIGTERM);
    if (ends_within(handover, KILL_GRACE))
        return;
    abandon(handover, SIGKILL);
    pthread_join(handover->thread, NULL);
}

bool handover_stop(struct handover *handover, const volatile sig_atomic_t *hurry)
{
    if (!handover)
        return true;
    end_thread(handover, hurry);
    struct segment_listing list = pending_list(handover->folder);
    size_t left = list.files.count;
    if (left > 0)
        say("%zu %s not handed over; the next writerd with --on-rotate on %s tries again", left,
            left == 1 ? "segment was" : "segments were", handover->folder->path);
    segment_listing_free(&list);
    handover->folder->handover = NULL;
    free(handover->script);
    free(handover);
    return left == 0;
}
