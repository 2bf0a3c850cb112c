#include "writerd/store/sync_thread.h"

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

struct sync_thread {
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

static void do_job(struct sync_thread *syncer, struct job job)
{
    static int64_t last_said;
    int error = job.path ? folder_seal_segment(syncer->folder, job.fd, job.path)
                         : folder_sync_segment(syncer->folder, job.fd);
    if (error && error != -ENOENT) {
        syncer->failed = true;
        say_rarely(&last_said, "cannot sync %s: %s; check the disk",
                   job.path ? job.path : "the open segment", strerror(-error));
    }
    close(job.fd);
    free(job.path);
}

static void *keep(void *context)
{
    struct sync_thread *syncer = context;
    int64_t due = retention_apply(syncer->folder, syncer->settings);
    pthread_mutex_lock(&syncer->lock);
    while (!syncer->stopping || syncer->done < syncer->asked) {
        bool has_job = syncer->done < syncer->asked;
        if (!has_job && tbus_monotonic_ns() < due) {
            pthread_cond_clockwait(&syncer->changed, &syncer->lock, CLOCK_MONOTONIC,
                                   &(struct timespec){due / SECOND, due % SECOND});
            continue;
        }
        struct job job = syncer->queue[syncer->done % QUEUE_SIZE];
        bool last_job = syncer->done + 1 == syncer->asked;
        pthread_mutex_unlock(&syncer->lock);
        if (has_job && job.path)
            due = 0;
        if (has_job)
            do_job(syncer, job);
        /* Behind with sealing, it lists the folder once a lap of the queue and no more. */
        if (tbus_monotonic_ns() >= due && (!has_job || last_job || syncer->done % QUEUE_SIZE == 0))
            due = retention_apply(syncer->folder, syncer->settings);
        pthread_mutex_lock(&syncer->lock);
        syncer->done += has_job;
        pthread_cond_broadcast(&syncer->changed);
    }
    pthread_mutex_unlock(&syncer->lock);
    return NULL;
}

struct sync_thread *sync_thread_start(const struct folder *folder, const struct settings *settings)
{
    struct sync_thread *syncer = xcalloc(1, sizeof *syncer);
    *syncer = (struct sync_thread){folder, settings, .lock = PTHREAD_MUTEX_INITIALIZER,
                                   .changed = PTHREAD_COND_INITIALIZER};
    int error = pthread_create(&syncer->thread, NULL, keep, syncer);
    if (error)
        die(STATUS_FAILURE, "cannot start a thread: %s; raise the limit on tasks", strerror(error));
    return syncer;
}

static void ask(struct sync_thread *syncer, struct job job)
{
    syncer->queue[syncer->asked++ % QUEUE_SIZE] = job;
    pthread_cond_broadcast(&syncer->changed);
}

void sync_thread_seal(struct sync_thread *syncer, int fd, char *path)
{
    pthread_mutex_lock(&syncer->lock);
    while (syncer->asked - syncer->done == QUEUE_SIZE)
        pthread_cond_wait(&syncer->changed, &syncer->lock);
    ask(syncer, (struct job){fd, path});
    pthread_mutex_unlock(&syncer->lock);
}

bool sync_thread_sync(struct sync_thread *syncer, int fd)
{
    pthread_mutex_lock(&syncer->lock);
    int copy = syncer->asked - syncer->done < 2 ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1;
    if (copy >= 0)
        ask(syncer, (struct job){copy, NULL});
    pthread_mutex_unlock(&syncer->lock);
    return copy >= 0;
}

void sync_thread_wait(struct sync_thread *syncer)
{
    pthread_mutex_lock(&syncer->lock);
    while (syncer->done < syncer->asked)
        pthread_cond_wait(&syncer->changed, &syncer->lock);
    pthread_mutex_unlock(&syncer->lock);
}

bool sync_thread_stop(struct sync_thread *syncer)
{
    pthread_mutex_lock(&syncer->lock);
    syncer->stopping = true;
    pthread_cond_broadcast(&syncer->changed);
    pthread_mutex_unlock(&syncer->lock);
    pthread_join(syncer->thread, NULL);
    bool failed = syncer->failed;
    free(syncer);
    return !failed;
}
