/*
 * Every tracepoint is opened on each thread of the watched processes, and is inherited by what they
 * start. It is never opened for a whole CPU, which would put breakpoints into every process that
 * runs the same file.
 *
 * A thread that is born while its parent's events are being opened may inherit some and not others.
 * It gets all of its own, and where a hit then comes twice, only one event's hits are taken.
 */
#include "writerd/probes/probes.h"

#include <errno.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/message.h"
#include "common/number.h"
#include "common/ticks.h"
#include "writerd/kernel/perf.h"
#include "writerd/kernel/procfs.h"
#include "writerd/probes/placement.h"

#define TIDY_INTERVAL (500 * MILLISECOND)

/* A probe is reported when its hits take about 2 % of a CPU. Costs are in nanoseconds. */
#define COST_WINDOW (250 * MILLISECOND)
#define COST_TO_REPORT (5 * MILLISECOND)
#define TRAP_COST 1000
#define STEP_COST 5000 /* of an instruction that the kernel does not emulate */

enum {
    HIT_BUFFER_SIZE = 8 << 20,
    TASK_BUFFER_SIZE = 256 << 10,
    MOST_LISTINGS = 4, /* of a process that keeps starting threads while we look */
};

enum {
    HIT_CHANNEL,
    TASK_CHANNEL,
};

struct probed_process {
    int64_t opened_until; /* a task that it started before may have inherited nothing */
    size_t tracepoints;   /* how many its threads have */
    ARRAY(int) holds;     /* from uprobes_hold() */
};

struct probed_thread {
    struct open_calls calls;
    uint64_t losses;    /* how many there had been at its last hit */
    struct map watches; /* whose hits are taken, by tracepoint and CPU */
};

struct probes {
    struct kernel_extension extension;
    struct placement placement;
    struct perf perf;
    struct observer *observer;
    struct map processes, threads;
    pid_t recorder; /* `tracebus record`, whose own calls are no spans; or 0 */
    uint64_t losses;
    int64_t tidied_at;
    bool has_complained;
};

static void complain(struct probes *probes, pid_t pid, int error)
{
    if (error >= 0 || error == -ESRCH || probes->has_complained)
        return;
    probes->has_complained = true;
    say("process %d, and perhaps others, will lack the spans of --span: perf_event_open: %s; %s",
        pid, strerror(-error),
        error == -EMFILE ? "raise 'ulimit -n'" : "writerd needs CAP_SYS_ADMIN and CAP_SYS_PTRACE");
}

static void follow_thread(struct probes *probes, struct task_id task)
{
    const struct perf_watch watch = {.attributes = {.type = PERF_TYPE_SOFTWARE,
                                                    .config = PERF_COUNT_SW_DUMMY,
                                                    .task = 1,
                                                    .comm = 1,
                                                    .comm_exec = 1,
                                                    .mmap = 1,
                                                    .mmap2 = 1},
                                     .tid = task.tid,
                                     .channel = TASK_CHANNEL};
    complain(probes, task.pid, perf_add(&probes->perf, &watch));
}

static void open_tracepoint(struct probes *probes, struct task_id task, size_t index)
{
    const struct perf_watch watch = {
        .attributes = {.type = PERF_TYPE_TRACEPOINT,
                       .config = (uint64_t)probes->placement.tracepoints.items[index].event.id,
                       .sample_period = 1,
                       .sample_type = PERF_SAMPLE_RAW},
        .tid = task.tid,
        .channel = HIT_CHANNEL,
        .tag = (uint32_t)index};
    complain(probes, task.pid, perf_add(&probes->perf, &watch));
}

/*
 * Ends come first, so that no begin is seen whose end could not be. And of the probes on one
 * instruction, the kernel fires the newest first.
 */
static void probe_thread(struct probes *probes, struct task_id task, size_t first_tracepoint)
{
    for (enum probe_role role = PROBE_ROLES; role-- > 0;)
        for (size_t i = probes->placement.tracepoints.count; i-- > first_tracepoint;)
            if (probes->placement.tracepoints.items[i].role == role)
                open_tracepoint(probes, task, i);
}

/* The main thread may have ended before the others. */
static int hold_on_living_thread(const struct uprobe_event *event, pid_t pid)
{
    int fd = uprobes_hold(event, pid);
    struct id_list threads = fd == -ESRCH ? procfs_threads(pid) : (struct id_list){0};
    for (size_t i = 0; i < threads.ids.count && fd == -ESRCH; i++)
        fd = uprobes_hold(event, threads.ids.items[i]);
    free(threads.ids.items);
    return fd;
}

static void hold_probes(struct probes *probes, pid_t pid, struct probed_process *process)
{
    while (process->holds.count < probes->placement.tracepoints.count) {
        int fd = hold_on_living_thread(
            &probes->placement.tracepoints.items[process->holds.count].event, pid);
        *array_push(&process->holds) = fd;
        complain(probes, pid, fd);
    }
}

static struct probed_process *add_process(struct probes *probes, pid_t pid)
{
    struct probed_process *process = xcalloc(1, sizeof *process);
    map_put(&probes->processes, (uint64_t)pid, 0, process);
    return process;
}

static void process_free(struct probed_process *process)
{
    for (size_t i = 0; process && i < process->holds.count; i++)
        if (process->holds.items[i] >= 0)
            close(process->holds.items[i]);
    if (process)
        free(process->holds.items);
    free(process);
}

static void thread_free(struct probed_thread *thread)
{
    if (!thread)
        return;
    free(thread->calls.stack.items);
    map_free(&thread->watches);
    free(thread);
}

/* Gives every process the tracepoints that it lacks. */
static void spread_tracepoints(struct probes *probes)
{
    probes->extension.site_count = probes->placement.site_count;
    map_for_each (entry, &probes->processes) {
        struct probed_process *process = entry->value;
        pid_t pid = (pid_t)entry->key[0];
        if (process->tracepoints == probes->placement.tracepoints.count)
            continue;
        struct id_list threads = procfs_threads(pid);
        for (size_t i = 0; i < threads.ids.count; i++)
            probe_thread(probes, (struct task_id){pid, threads.ids.items[i]}, process->tracepoints);
        free(threads.ids.items);
        hold_probes(probes, pid, process);
        process->tracepoints = probes->placement.tracepoints.count;
        process->opened_until = tbus_monotonic_ns();
    }
}

static void follow_process(struct probes *probes, pid_t pid)
{
    struct map followed = {0};
    for (size_t listing = 0, before = SIZE_MAX; listing < MOST_LISTINGS && followed.count != before;
         listing++) {
        before = followed.count;
        struct id_list threads = procfs_threads(pid);
        for (size_t i = 0; i < threads.ids.count; i++) {
            if (!map_get(&followed, (uint64_t)threads.ids.items[i], 0))
                follow_thread(probes, (struct task_id){pid, threads.ids.items[i]});
            map_put(&followed, (uint64_t)threads.ids.items[i], 0, probes);
        }
        free(threads.ids.items);
    }
    map_free(&followed);
}

static void watch_process(struct kernel_extension *extension, pid_t pid)
{
    struct probes *probes = (struct probes *)extension;
    if (pid == getpid() || map_get(&probes->processes, (uint64_t)pid, 0))
        return;
    add_process(probes, pid);
    follow_process(probes, pid);
    if (pid != probes->recorder)
        placement_search_process(&probes->placement, pid);
    spread_tracepoints(probes);
}

static void note_birth(struct probes *probes, const struct perf_record *record)
{
    const struct probed_process *parent =
        map_get(&probes->processes, (uint64_t)record->other.pid, 0);
    if (record->task.pid <= 0)
        return;
    bool may_lack = !parent || record->time <= parent->opened_until;
    if (may_lack)
        probe_thread(probes, record->task, 0);
    struct probed_process *process = map_get(&probes->processes, (uint64_t)record->task.pid, 0);
    if (!process) {
        process = add_process(probes, record->task.pid);
        process->tracepoints = probes->placement.tracepoints.count;
        hold_probes(probes, record->task.pid, process);
    }
    if (may_lack)
        process->opened_until = tbus_monotonic_ns();
}

static void count_cost(struct probed_span *span, const struct probe_hit *hit)
{
    if (hit->time - span->counted_since > COST_WINDOW) {
        span->counted_since = hit->time;
        span->counted_cost = 0;
        span->counted_hits = 0;
    }
    span->counted_hits++;
    span->counted_cost += hit->values.is_stepped ? STEP_COST : TRAP_COST;
    if (span->has_warned || span->counted_cost < COST_TO_REPORT)
        return;
    span->has_warned = true;
    uint64_t rate = span->counted_hits * SECOND / (uint64_t)(hit->time - span->counted_since + 1);
    say("the probes of %s fire about %s times a second, and each slows the program by a "
        "microsecond or more; if that is too much, probe something that runs less often",
        span->spec.name, count_text(rate).text);
}

static struct probed_thread *thread_of(struct probes *probes, pid_t tid)
{
    struct probed_thread *thread = map_get(&probes->threads, (uint64_t)tid, 0);
    if (!thread) {
        thread = xcalloc(1, sizeof *thread);
        map_put(&probes->threads, (uint64_t)tid, 0, thread);
    }
    return thread;
}

static bool is_second_copy(struct probed_thread *thread, const struct perf_record *record)
{
    const struct perf_sample *sample = &record->sample;
    uint64_t watch = (uint64_t)sample->watch;
    void *taken = map_get(&thread->watches, sample->tag, record->cpu);
    if (!taken) /* NOLINTNEXTLINE(performance-no-int-to-ptr): the map holds a number */
        map_put(&thread->watches, sample->tag, record->cpu, (void *)watch);
    return taken && (uint64_t)taken != watch;
}

static void take_hit(struct probes *probes, const struct perf_record *record)
{
    const struct perf_sample *sample = &record->sample;
    const struct probe_tracepoint *tracepoint = &probes->placement.tracepoints.items[sample->tag];
    struct probed_span *span = tracepoint->span;
    struct probed_thread *thread = thread_of(probes, record->task.tid);
    struct probe_hit hit; /* large, and so not zeroed */
    hit.task = record->task;
    hit.time = record->time;
    hit.cpu = record->cpu;
    hit.first_site = span->first_site;
    hit.is_usdt = !span->spec.function;
    hit.role = tracepoint->role;
    size_t offset = tracepoint->event.offset;
    if (record->task.pid == probes->recorder || is_second_copy(thread, record) ||
        sample->raw_size < offset ||
        !arguments_read(&span->arguments[probe_side(hit.role)], sample->raw + offset,
                        sample->raw_size - offset, &hit.values))
        return;
    /*
     * An end and the next begin may both be among the lost, and two spans would then look like one.
     */
    if (thread->losses != probes->losses)
        calls_abandon(&thread->calls, &hit, probes->observer);
    thread->losses = probes->losses;
    count_cost(span, &hit);
    if (hit.values.meets_condition)
        calls_take(&thread->calls, &hit, probes->observer);
}

static void take_record(void *context, const struct perf_record *record)
{
    struct probes *probes = context;
    uint64_t tid = (uint64_t)record->task.tid;
    if (record->type == PERF_SAMPLE) {
        take_hit(probes, record);
    } else if (record->type == PERF_LOST && record->channel == HIT_CHANNEL) {
        probes->losses++;
        observer_lose(probes->observer, record->lost.count, record->lost.since, record->time);
    } else if (record->type == PERF_BORN) {
        note_birth(probes, record);
    } else if (record->type == PERF_MAPPED) {
        placement_search_mapped(&probes->placement, record->task.pid, record->mapping.path,
                                record->mapping.inode);
    } else if (record->type == PERF_EXECUTED || record->type == PERF_EXITED) {
        thread_free(map_remove(&probes->threads, tid, 0));
        if (record->type == PERF_EXITED && record->task.tid == record->task.pid)
            process_free(map_remove(&probes->processes, tid, 0));
    }
}

static int open_buffers(struct perf *perf)
{
    struct rlimit descriptors;
    getrlimit(RLIMIT_NOFILE, &descriptors);
    const size_t sizes[PERF_MAX_CHANNELS] = {
        [HIT_CHANNEL] = HIT_BUFFER_SIZE, [TASK_CHANNEL] = TASK_BUFFER_SIZE};
    *perf = (struct perf){0};
    return perf_open(perf, sizes, descriptors.rlim_max / 4);
}

/* A CPU that came online has no events, so hits on it were lost; how many is not known. */
static void reopen_events(struct probes *probes)
{
    perf_close(&probes->perf);
    complain(probes, getpid(), open_buffers(&probes->perf));
    map_for_each (entry, &probes->threads)
        map_free(&((struct probed_thread *)entry->value)->watches);
    map_for_each (entry, &probes->processes) {
        ((struct probed_process *)entry->value)->tracepoints = 0;
        follow_process(probes, (pid_t)entry->key[0]);
    }
    spread_tracepoints(probes);
    probes->losses++;
    observer_lose(probes->observer, 1, probes->tidied_at, tbus_monotonic_ns());
}

static void read_hits(struct kernel_extension *extension, struct observer *observer,
                      int64_t horizon)
{
    struct probes *probes = (struct probes *)extension;
    size_t known = probes->placement.tracepoints.count;
    probes->observer = observer;
    perf_read(&probes->perf, horizon, take_record, probes);
    if (probes->placement.tracepoints.count > known)
        spread_tracepoints(probes);
    if (horizon - probes->tidied_at < TIDY_INTERVAL)
        return;
    perf_tidy(&probes->perf);
    if (cpus_have_arrived(&probes->perf.cpus))
        reopen_events(probes);
    probes->tidied_at = horizon;
}

static void stop_probes(struct kernel_extension *extension)
{
    struct probes *probes = (struct probes *)extension;
    perf_close(&probes->perf);
    map_for_each (entry, &probes->processes)
        process_free(entry->value);
    map_for_each (entry, &probes->threads)
        thread_free(entry->value);
    map_free(&probes->processes);
    map_free(&probes->threads);
    placement_stop(&probes->placement);
}

struct kernel_extension *probes_start(const struct settings *settings)
{
    static struct probes probes;
    if (settings->spans.texts.count == 0 && settings->span_files.texts.count > 0)
        die(STATUS_USAGE, "--span-in says where to look for a --span; add one");
    if (settings->spans.texts.count == 0 || settings->once)
        return NULL;
    placement_start(&probes.placement, settings);

    probes.tidied_at = tbus_monotonic_ns();
    int error = open_buffers(&probes.perf);
    if (error) {
        uprobes_close(&probes.placement.uprobes);
        die(STATUS_FAILURE,
            "--span needs perf events: %s; run as root, and let any seccomp filter "
            "allow perf_event_open",
            strerror(-error));
    }
    probes.recorder = settings->transient ? getppid() : 0;
    probes.extension = (struct kernel_extension){.sites = probes.placement.sites,
                                                 .site_count = probes.placement.site_count,
                                                 .watch = watch_process,
                                                 .read = read_hits,
                                                 .stop = stop_probes};
    return &probes.extension;
}
