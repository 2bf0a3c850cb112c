/*
 * Many instances are dealt out by their threads to a few workers. Each reads the files for itself,
 * with a focus on its instances, and queues its breakdowns. The caller always takes the earliest of
 * the queues' heads. The number of workers depends on the trace alone, so the order, and with it
 * the answer, is the same on any number of cores.
 */
#include "libanalysis/explain/second_pass.h"

#include "libanalysis/explain/focus.h"
#include "libanalysis/shares.h"

enum {
    WORKERS = 4,
    LEAST_INSTANCES = 1000, /* that are worth sharing out */
    PAGE_LENGTH = 256,      /* breakdowns that are handed over together */
    QUEUE_LENGTH = 4 * PAGE_LENGTH,
};

struct queued_breakdown {
    struct breakdown *breakdown;
    size_t index; /* in the caller's request */
};

struct pass_worker {
    struct second_pass *pass;
    instance_list instances;
    ARRAY(size_t) indexes; /* of those, in the caller's request */
    size_t first_typical;
    struct focus focus;
    struct intern_pool pool;
    pthread_t thread;
    int error;

    struct queued_breakdown queue[QUEUE_LENGTH];
    size_t written, read;    /* the worker's count, and the caller's */
    size_t readable;         /* what the caller knows of `published`; SIZE_MAX after the last */
    size_t published, freed; /* the two counts as last shared, under the lock */
    bool finished;           /* under the lock */
};

struct second_pass {
    struct intern_pool *pool;
    const struct input_config *config;
    const struct breakdown_request *request;
    struct wait_graph waits;
    struct pass_worker workers[WORKERS];
    size_t count;
    bool is_threaded;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct map warnings; /* that have been given; under the lock */
};

static void warn_once(void *context, const char *message)
{
    struct second_pass *pass = ((struct focus *)context)->context;
    void *text = (void *)intern_bytes(pass->pool, message, strlen(message));
    pthread_mutex_lock(&pass->lock);
    if (!map_get(&pass->warnings, (uintptr_t)text, 0))
        pass->config->report(pass->config->context, message);
    map_put(&pass->warnings, (uintptr_t)text, 0, text);
    pthread_mutex_unlock(&pass->lock);
}

/* Unless it has finished, the worker then waits until there is room for a page. */
static void publish(struct pass_worker *worker, bool finished)
{
    struct second_pass *pass = worker->pass;
    pthread_mutex_lock(&pass->lock);
    worker->published = worker->written;
    worker->finished = finished;
    pthread_cond_broadcast(&pass->changed);
    while (!finished && worker->written + PAGE_LENGTH > worker->freed + QUEUE_LENGTH)
        pthread_cond_wait(&pass->changed, &pass->lock);
    pthread_mutex_unlock(&pass->lock);
}

static void on_breakdown(void *context, size_t index, struct breakdown *breakdown)
{
    struct pass_worker *worker = context;
    const struct breakdown_request *request = worker->pass->request;
    index = worker->indexes.items[index];
    if (!worker->pass->is_threaded) {
        request->done(request->context, index, breakdown);
        return;
    }
    worker->queue[worker->written++ % QUEUE_LENGTH] = (struct queued_breakdown){breakdown, index};
    if (worker->written % PAGE_LENGTH == 0)
        publish(worker, false);
}

static void *work(void *context)
{
    struct pass_worker *worker = context;
    struct second_pass *pass = worker->pass;
    struct input_config config = *pass->config;
    focus_apply(&worker->focus, &config);
    config.report = config.report ? warn_once : NULL;
    struct breakdown_request request = *pass->request;
    request.instances = worker->instances.items;
    request.count = worker->instances.count;
    request.first_typical = worker->first_typical;
    request.done = on_breakdown;
    request.context = worker;
    worker->error = breakdowns_make(&worker->pool, &config, &request);
    publish(worker, true);
    return NULL;
}

/* Waits for a worker's next breakdown. NULL once it has no more. */
static const struct queued_breakdown *peek(struct pass_worker *worker)
{
    struct second_pass *pass = worker->pass;
    if (worker->read == worker->readable || worker->read == worker->freed + PAGE_LENGTH) {
        pthread_mutex_lock(&pass->lock);
        worker->freed = worker->read;
        pthread_cond_broadcast(&pass->changed);
        while (worker->published == worker->read && !worker->finished)
            pthread_cond_wait(&pass->changed, &pass->lock);
        worker->readable =
            worker->finished && worker->published == worker->read ? SIZE_MAX : worker->published;
        pthread_mutex_unlock(&pass->lock);
    }
    return worker->readable == SIZE_MAX ? NULL : &worker->queue[worker->read % QUEUE_LENGTH];
}

static void take_breakdowns(struct second_pass *pass, size_t workers)
{
    for (;;) {
        const struct queued_breakdown *earliest = NULL;
        struct pass_worker *owner = NULL;
        for (struct pass_worker *worker = pass->workers; worker < pass->workers + workers;
             worker++) {
            const struct queued_breakdown *next = peek(worker);
            if (next && (!earliest ||
                         next->breakdown->instance.start < earliest->breakdown->instance.start)) {
                earliest = next;
                owner = worker;
            }
        }
        if (!earliest)
            return;
        pass->request->done(pass->request->context, earliest->index, earliest->breakdown);
        owner->read++;
    }
}

/* Workers that get no thread of their own run on this one. */
static void run_workers(struct second_pass *pass)
{
    size_t started = 0;
    pass->is_threaded = pass->count > 1;
    while (pass->is_threaded && started < pass->count &&
           pthread_create(&pass->workers[started].thread, NULL, work, &pass->workers[started]) == 0)
        started++;
    take_breakdowns(pass, started);
    for (size_t i = 0; i < started; i++)
        pthread_join(pass->workers[i].thread, NULL);
    pass->is_threaded = false;
    for (size_t i = started; i < pass->count; i++)
        work(&pass->workers[i]);
}

static void free_workers(struct second_pass *pass)
{
    for (struct pass_worker *worker = pass->workers; worker < pass->workers + pass->count;
         worker++) {
        intern_pool_free(&worker->pool);
        focus_free(&worker->focus);
        free(worker->instances.items);
        free(worker->indexes.items);
        memset(worker, 0, sizeof *worker);
    }
}

/* Returns whether the workers can keep to their own threads, more or less. */
static bool deal_instances(struct second_pass *pass, size_t most_workers)
{
    const struct breakdown_request *request = pass->request;
    struct map owners = {0};
    for (size_t i = 0; i < request->count; i++) {
        const struct instance *instance = &request->instances[i];
        struct pass_worker *worker = map_get(&owners, instance->pid, instance->tid);
        if (!worker) {
            worker = &pass->workers[owners.count % most_workers];
            map_put(&owners, instance->pid, instance->tid, worker);
        }
        *array_push(&worker->instances) = *instance;
        *array_push(&worker->indexes) = i;
        worker->first_typical += i < request->first_typical;
    }
    size_t threads = owners.count, decoded = 0;
    pass->count = threads < most_workers ? threads : most_workers;
    for (struct pass_worker *worker = pass->workers; worker < pass->workers + pass->count;
         worker++) {
        focus_add(&worker->focus, &worker->instances, &pass->waits);
        map_for_each (entry, &worker->focus.threads)
            decoded += map_get(&owners, entry->key[0], entry->key[1]) != NULL;
    }
    map_free(&owners);
    return decoded <= threads + threads / 4;
}

static bool read_waits(struct second_pass *pass)
{
    struct window_list windows = {0};
    for (size_t i = 0; i < pass->request->count; i++) {
        const struct instance *instance = &pass->request->instances[i];
        *array_push(&windows.all) = (struct time_window){instance->start, instance->end};
    }
    windows_join(&windows);
    bool fits = wait_graph_read(&pass->waits, pass->config, &windows);
    if (!fits)
        wait_graph_free(&pass->waits);
    free(windows.all.items);
    return fits;
}

static int run_with_focus(struct second_pass *pass, const struct selection *selection)
{
    bool reads_all = selection->has_losses || selection->contents.has_pauses;
    bool shares =
        !reads_all && !selection->contents.has_functions && pass->request->count >= LEAST_INSTANCES;
    if (!deal_instances(pass, shares ? WORKERS : 1)) {
        free_workers(pass);
        deal_instances(pass, 1);
    }
    for (size_t i = 0; i < pass->count; i++) {
        struct pass_worker *worker = &pass->workers[i];
        worker->pass = pass;
        worker->pool.parent = pass->pool;
        worker->focus.reads_all = reads_all;
        worker->focus.context = pass;
    }
    run_workers(pass);
    int error = 0;
    for (size_t i = 0; i < pass->count && !error; i++)
        error = pass->workers[i].error;
    free_workers(pass);
    wait_graph_free(&pass->waits);
    map_free(&pass->warnings);
    return error;
}

int second_pass_run(struct intern_pool *pool, const struct input_config *config,
                    const struct selection *selection, const struct breakdown_request *request)
{
    if (request->count == 0 || selection->contents.links_threads)
        return breakdowns_make(pool, config, request);
    struct second_pass *pass = xcalloc(1, sizeof *pass);
    pass->pool = pool;
    pass->config = config;
    pass->request = request;
    int error = selection->contents.has_waits && !read_waits(pass)
                    ? breakdowns_make(pool, config, request)
                    : run_with_focus(pass, selection);
    free(pass);
    return error;
}
