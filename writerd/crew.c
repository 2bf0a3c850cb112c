#include "writerd/crew.h"

#include <semaphore.h>

#include "common/message.h"

struct member {
    struct crew *crew;
    struct drainer *drainer;
    pthread_t thread;
};

struct crew {
    sem_t start, done;
    struct stream *const *streams; /* NULL tells a member to exit */
    size_t count;
    _Atomic size_t next;
    bool consume, everything;
    size_t size;
    struct member members[];
};

static void drain_share(struct crew *crew, struct drainer *drainer)
{
    /* Relaxed: the semaphores order everything else. */
    for (size_t i;
         (i = atomic_fetch_add_explicit(&crew->next, 1, memory_order_relaxed)) < crew->count;) {
        struct stream *stream = crew->streams[i];
        bool pressed = stream->head - stream->cursor.at.position > stream->cursor.map.capacity / 16;
        drain_stream(drainer, stream, crew->consume, crew->everything);
        /* A filling ring should not wait for the others before its write starts. */
        if (pressed)
            output_send(drainer->output);
    }
}

static void wait_on(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0)
        continue;
}

static void *work(void *context)
{
    const struct member *member = context;
    for (wait_on(&member->crew->start); member->crew->streams; wait_on(&member->crew->start)) {
        drain_share(member->crew, member->drainer);
        sem_post(&member->crew->done);
    }
    return NULL;
}

struct crew *crew_start(struct output *output, struct event_source *source, size_t size)
{
    struct crew *crew = xcalloc(1, sizeof *crew + size * sizeof *crew->members);
    crew->size = size;
    sem_init(&crew->start, 0, 0);
    sem_init(&crew->done, 0, 0);
    for (size_t i = 0; i < size; i++) {
        struct member *member = &crew->members[i];
        *member = (struct member){crew, drainer_new(output, source)};
        int error = i > 0 ? pthread_create(&member->thread, NULL, work, member) : 0;
        if (error)
            die(STATUS_FAILURE, "cannot start a drain thread: %s; lower --threads",
                strerror(error));
    }
    return crew;
}

void crew_drain(struct crew *crew, struct stream *const *streams, size_t count, bool consume,
                bool everything)
{
    crew->streams = streams;
    crew->count = count;
    crew->consume = consume;
    crew->everything = everything;
    atomic_store_explicit(&crew->next, 0, memory_order_relaxed);
    size_t called = count < crew->size ? count : crew->size;
    for (size_t i = 1; i < called; i++)
        sem_post(&crew->start);
    drain_share(crew, crew_drainer(crew));
    for (size_t i = 1; i < called; i++)
        wait_on(&crew->done);
}

struct drainer *crew_drainer(const struct crew *crew)
{
    return crew->members[0].drainer;
}

void crew_stop(struct crew *crew)
{
    crew->streams = NULL;
    for (size_t i = 1; i < crew->size; i++)
        sem_post(&crew->start);
    for (size_t i = 0; i < crew->size; i++) {
        if (i > 0)
            pthread_join(crew->members[i].thread, NULL);
        drainer_free(crew->members[i].drainer);
    }
    free(crew);
}
