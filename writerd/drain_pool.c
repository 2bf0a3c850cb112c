#include "writerd/drain_pool.h"

#include <semaphore.h>

#include "common/message.h"

struct drain_thread {
    struct drain_pool *pool;
    struct drainer *drainer;
    pthread_t thread;
};

struct drain_pool {
    sem_t start, done;
    struct producer_stream *const *streams; /* NULL tells a worker to exit */
    size_t count;
    _Atomic size_t next;
    struct drain_request request;
    size_t size;
    struct drain_thread workers[];
};

static void drain_share(struct drain_pool *pool, struct drainer *drainer)
{
    /* Relaxed: the semaphores order everything else. */
    for (size_t i;
         (i = atomic_fetch_add_explicit(&pool->next, 1, memory_order_relaxed)) < pool->count;) {
        struct producer_stream *stream = pool->streams[i];
        bool pressed = stream->head - stream->cursor.at.position > stream->cursor.map.capacity / 16;
        drain_stream(drainer, stream, &pool->request);
        /* A filling ring should not wait for the others before its write starts. */
        if (pressed)
            segment_writer_send(drainer->output);
    }
}

static void wait_on(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0)
        continue;
}

static void *work(void *context)
{
    const struct drain_thread *worker = context;
    for (wait_on(&worker->pool->start); worker->pool->streams; wait_on(&worker->pool->start)) {
        drain_share(worker->pool, worker->drainer);
        sem_post(&worker->pool->done);
    }
    return NULL;
}

struct drain_pool *drain_pool_start(struct segment_writer *output, struct event_source *source,
                                    size_t size)
{
    struct drain_pool *pool = xcalloc(1, sizeof *pool + size * sizeof *pool->workers);
    pool->size = size;
    sem_init(&pool->start, 0, 0);
    sem_init(&pool->done, 0, 0);
    for (size_t i = 0; i < size; i++) {
        struct drain_thread *worker = &pool->workers[i];
        *worker = (struct drain_thread){pool, drainer_new(output, source)};
        int error = i > 0 ? pthread_create(&worker->thread, NULL, work, worker) : 0;
        if (error)
            die(STATUS_FAILURE, "cannot start a drain thread: %s; lower --threads",
                strerror(error));
    }
    return pool;
}

void drain_pool_run(struct drain_pool *pool, struct producer_stream *const *streams, size_t count,
                    struct drain_request request)
{
    pool->streams = streams;
    pool->count = count;
    pool->request = request;
    atomic_store_explicit(&pool->next, 0, memory_order_relaxed);
    size_t called = count < pool->size ? count : pool->size;
    for (size_t i = 1; i < called; i++)
        sem_post(&pool->start);
    drain_share(pool, drain_pool_drainer(pool));
    for (size_t i = 1; i < called; i++)
        wait_on(&pool->done);
}

struct drainer *drain_pool_drainer(const struct drain_pool *pool)
{
    return pool->workers[0].drainer;
}

void drain_pool_stop(struct drain_pool *pool)
{
    pool->streams = NULL;
    for (size_t i = 1; i < pool->size; i++)
        sem_post(&pool->start);
    for (size_t i = 0; i < pool->size; i++) {
        if (i > 0)
            pthread_join(pool->workers[i].thread, NULL);
        drainer_free(pool->workers[i].drainer);
    }
    free(pool);
}
