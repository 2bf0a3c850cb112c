#include "writerd/store/keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "common/message.h"
#include "writerd/store/retention.h"

enum {
    QUEUE_SIZE = 32
};

struct job {
    int fd;
    char *path; /* NULL: only sync */
};

struct keeper {
    const struct folder *folder;
    const struct settings *settings;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct job queue[QUEUE_SIZE];
    uint64_t asked, done;
    bool stopping;
    bool failed;
};

static void do_job(struct keeper *keeper, struct job job)
{
    static int64_t last_said;
    int error = job.path ? folder_seal_segment(keeper->folder, job.fd, job.path)
                         : folder_sync_segment(keeper->folder, job.fd);
    if (error && error != -ENOENT) {
        keeper->failed = true;
        say_rarely(&last_said, "cannot sync %s: %s; check the disk",
                   job.path ? job.path : "the open segment", strerror(-error));
    }
    close(job.fd);
    free(job.path);
}

static void *keep(void *context)
{
    struct keeper *keeper = context;
    int64_t due = retention_apply(keeper->folder, keeper->settings);
    pthread_mutex_lock(&keeper->lock);
    while (!keeper->stopping || keeper->done < keeper->asked) {
        bool has_job = keeper->done < keeper->asked;
        if (!has_job && tbus_monotonic_ns() < due) {
            pthread_cond_clockwait(&keeper->changed, &keeper->lock, CLOCK_MONOTONIC,
                                   &(struct timespec){due / SECOND, due % SECOND});
            continue;
        }
        struct job job = keeper->queue[keeper->done % QUEUE_SIZE];
        bool last_job = keeper->done + 1 == keeper->asked;
        pthread_mutex_unlock(&keeper->lock);
        if (has_job && job.path)
            due = 0;
        if (has_job)
            do_job(keeper, job);
        /* Behind with sealing, it lists the folder once a lap of the queue and no more. */
        if (tbus_monotonic_ns() >= due && (!has_job || last_job || keeper->done % QUEUE_SIZE == 0))
            due = retention_apply(keeper->folder, keeper->settings);
        pthread_mutex_lock(&keeper->lock);
        keeper->done += has_job;
        pthread_cond_broadcast(&keeper->changed);
    }
    pthread_mutex_unlock(&keeper->lock);
    return NULL;
}

struct keeper *keeper_start(const struct folder *folder, const struct settings *settings)
{
    struct keeper *keeper = xcalloc(1, sizeof *keeper);
    *keeper = (struct keeper){folder, settings, .lock = PTHREAD_MUTEX_INITIALIZER,
                              .changed = PTHREAD_COND_INITIALIZER};
    int error = pthread_create(&keeper->thread, NULL, keep, keeper);
    if (error)
        die(STATUS_FAILURE, "cannot start a thread: %s; raise the limit on tasks", strerror(error));
    return keeper;
}

static void ask(struct keeper *keeper, struct job job)
{
    keeper->queue[keeper->asked++ % QUEUE_SIZE] = job;
    pthread_cond_broadcast(&keeper->changed);
}

void keeper_seal(struct keeper *keeper, int fd, char *path)
{
    pthread_mutex_lock(&keeper->lock);
    while (keeper->asked - keeper->done == QUEUE_SIZE)
        pthread_cond_wait(&keeper->changed, &keeper->lock);
    ask(keeper, (struct job){fd, path});
    pthread_mutex_unlock(&keeper->lock);
}

bool keeper_sync(struct keeper *keeper, int fd)
{
    pthread_mutex_lock(&keeper->lock);
    int copy = keeper->asked - keeper->done < 2 ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1;
    if (copy >= 0)
        ask(keeper, (struct job){copy, NULL});
    pthread_mutex_unlock(&keeper->lock);
    return copy >= 0;
}

void keeper_wait(struct keeper *keeper)
{
    pthread_mutex_lock(&keeper->lock);
    while (keeper->done < keeper->asked)
        pthread_cond_wait(&keeper->changed, &keeper->lock);
    pthread_mutex_unlock(&keeper->lock);
}

bool keeper_stop(struct keeper *keeper)
{
    pthread_mutex_lock(&keeper->lock);
    keeper->stopping = true;
    pthread_cond_broadcast(&keeper->changed);
    pthread_mutex_unlock(&keeper->lock);
    pthread_join(keeper->thread, NULL);
    bool failed = keeper->failed;
    free(keeper);
    return !failed;
}
