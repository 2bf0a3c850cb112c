/*
 * Many instances are dealt out to a few workers, each of which gets one stretch of time. Each reads
 * that for itself, with a focus on its instances if it can, and queues its breakdowns. The caller
 * always takes from the worker that has got least far. The number of workers depends on the trace
 * alone, so the order, and with it the answer, is the same on any number of cores.
 */
#include "libanalysis/explain/second_pass.h"

#include "common/compare.h"
#include "libanalysis/explain/focus.h"

enum {
    WORKERS = 4,
    LEAST_INSTANCES = 1000, /* that are worth sharing out */
    PAGE_LENGTH = 256,      /* breakdowns that are handed over together */
    QUEUE_LENGTH = 8 * PAGE_LENGTH,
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
    struct time_window starts; /* of the first and the last */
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
    const struct selection *selection;
    bool has_focus;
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
    const struct trace_contents *contents = &pass->selection->contents;
    struct input_config config = *pass->config;
    config.context = &worker->focus;
    if (pass->has_focus)
        focus_apply(&worker->focus, &config);
    config.report = config.report ? warn_once : NULL;
    struct breakdown_request request = *pass->request;
    request.instances = worker->instances.items;
    request.count = worker->instances.count;
    request.first_typical = worker->first_typical;
    request.is_stretch = pass->count > 1;
    request.has_no_calls = !contents_link_threads(contents);
    if (contents->has_backdated)
        request.lateness = time_max(request.lateness, BREAKDOWN_AFTERMATH);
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

/* How far into its stretch of time the worker was when it made this. */
static double progress_at(const struct pass_worker *worker, const struct queued_breakdown *queued)
{
    return (double)(queued->breakdown->instance.start - worker->starts.from) /
           (double)(worker->starts.to - worker->starts.from + 1);
}

static void take_breakdowns(struct second_pass *pass, size_t workers)
{
    for (;;) {
        const struct queued_breakdown *earliest = NULL;
        struct pass_worker *owner = NULL;
        for (struct pass_worker *worker = pass->workers; worker < pass->workers + workers;
             worker++) {
            const struct queued_breakdown *next = peek(worker);
            if (next && (!earliest || progress_at(worker, next) < progress_at(owner, earliest))) {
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

static int earlier_first(const void *a, const void *b)
{
    int64_t left = *(const int64_t *)a, right = *(const int64_t *)b;
    return COMPARE(left, right);
}

/* The typical instances are a fair sample, so equal parts of them mean equal parts of the trace. */
static void find_cuts(const struct breakdown_request *request, int64_t cuts[WORKERS - 1])
{
    size_t first = request->count - request->first_typical >= LEAST_INSTANCES / WORKERS
                       ? request->first_typical
                       : 0;
    size_t count = request->count - first;
    int64_t *starts = xcalloc(count, sizeof *starts);
    for (size_t i = 0; i < count; i++)
        starts[i] = request->instances[first + i].start;
    qsort(starts, count, sizeof *starts, earlier_first);
    for (size_t i = 1; i < WORKERS; i++)
        cuts[i - 1] = starts[count * i / WORKERS];
    free(starts);
}

static void deal_instances(struct second_pass *pass)
{
    const struct breakdown_request *request = pass->request;
    /* Each worker would load the symbols again. */
    bool shares = request->count >= LEAST_INSTANCES && !pass->selection->contents.has_functions;
    int64_t cuts[WORKERS - 1];
    if (shares)
        find_cuts(request, cuts);
    struct pass_worker *owners[WORKERS] = {0}; /* a stretch may get no instance */
    for (size_t i = 0; i < request->count; i++) {
        const struct instance *instance = &request->instances[i];
        size_t stretch = 0;
        while (shares && stretch < WORKERS - 1 && instance->start >= cuts[stretch])
            stretch++;
        struct pass_worker *worker = owners[stretch];
        if (!worker) {
            worker = owners[stretch] = &pass->workers[pass->count++];
            worker->starts = (struct time_window){instance->start, instance->start};
        }
        *array_push(&worker->instances) = *instance;
        *array_push(&worker->indexes) = i;
        worker->first_typical += i < request->first_typical;
        worker->starts.from = time_min(worker->starts.from, instance->start);
        worker->starts.to = time_max(worker->starts.to, instance->start);
    }
}

static bool read_waits(const struct second_pass *pass, struct wait_graph *waits)
{
    struct window_list windows = {0};
    for (size_t i = 0; i < pass->request->count; i++) {
        const struct instance *instance = &pass->request->instances[i];
        *array_push(&windows.all) = (struct time_window){instance->start, instance->end};
    }
    windows_join(&windows);
    bool fits = wait_graph_read(waits, pass->config, &windows);
    free(windows.all.items);
    return fits;
}

static void prepare_workers(struct second_pass *pass)
{
    const struct trace_contents *contents = &pass->selection->contents;
    struct wait_graph waits = {0};
    pass->has_focus =
        !contents_link_threads(contents) && (!contents->has_waits || read_waits(pass, &waits));
    for (struct pass_worker *worker = pass->workers; worker < pass->workers + pass->count;
         worker++) {
        worker->pass = pass;
        worker->pool.parent = pass->pool;
        worker->focus.reads_all = pass->selection->has_losses || contents->has_pauses;
        worker->focus.context = pass;
        if (pass->has_focus)
            focus_add(&worker->focus, &worker->instances, &waits);
    }
    wait_graph_free(&waits);
}

int second_pass_run(struct intern_pool *pool, const struct input_config *config,
                    const struct selection *selection, const struct breakdown_request *request)
{
    if (request->count == 0)
        return 0;
    struct second_pass *pass = xcalloc(1, sizeof *pass);
    pass->pool = pool;
    pass->config = config;
    pass->request = request;
    pass->selection = selection;
    deal_instances(pass);
    prepare_workers(pass);
    run_workers(pass);
    int error = 0;
    for (struct pass_worker *worker = pass->workers; worker < pass->workers + pass->count;
         worker++) {
        error = error ? error : worker->error;
        intern_pool_free(&worker->pool);
        focus_free(&worker->focus);
        free(worker->instances.items);
        free(worker->indexes.items);
    }
    map_free(&pass->warnings);
    free(pass);
    return error;
}
