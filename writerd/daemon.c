#include "writerd/daemon.h"

#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "common/message.h"
#include "writerd/modes/collect.h"
#include "writerd/store/recovery.h"

#if __has_include("writerd/kernel/source.h")
#include "writerd/kernel/source.h"
#else
#include "writerd/kernel/scheduler.h"

struct switch_source {
    struct event_source source;
    struct scheduler *scheduler;
    bool flight;
};

static struct scheduler *scheduler_of(struct event_source *source)
{
    return ((struct switch_source *)source)->scheduler;
}

static void poll_switches(struct event_source *source)
{
    scheduler_listen(scheduler_of(source));
    if (((struct switch_source *)source)->flight)
        scheduler_tend(scheduler_of(source), tbus_monotonic_ns());
}

static void note_switcher(struct event_source *source, const struct stream *stream, uint32_t cpu)
{
    scheduler_note_thread(scheduler_of(source), stream, cpu);
}

static void store_switches(struct event_source *source, struct output *output, bool everything)
{
    struct drainer *drainer = drainer_new(output, NULL);
    scheduler_store(scheduler_of(source), drainer);
    scheduler_tend(scheduler_of(source), output->clocks->latest.at[COLUMN_MONOTONIC] - MILLISECOND);
    drainer_free(drainer);
}

static void rewind_switches(struct event_source *source)
{
    scheduler_rewind(scheduler_of(source));
}

static void stop_switches(struct event_source *source)
{
    scheduler_stop(scheduler_of(source));
}

static struct event_source *kernel_source_start(const struct settings *settings,
                                                struct roster *roster)
{
    static struct switch_source source = {
        {poll_switches, note_switcher, store_switches, rewind_switches, stop_switches}};
    source.scheduler = scheduler_start(settings, roster);
    source.flight = settings->flight;
    return &source.source;
}
#endif

#define SURVEY_INTERVAL (4 * MILLISECOND)  /* between looks for rings that have become busy */
#define FLUSH_INTERVAL (100 * MILLISECOND) /* how long a lone event may wait for company */
#define RETRY_INTERVAL (250 * MILLISECOND) /* after a failed write */
#define FLIGHT_PAUSE (10 * MILLISECOND)    /* between looks for a trigger */

static void note_stored(void *context, const struct batch *batch)
{
    struct daemon *daemon = context;
    if (settings_consume(daemon->settings))
        roster_note_stored(&daemon->roster, batch);
}

/* After a failed write, as after a kill -9, the files say what is stored and the rings hold the
 * rest. */
static void recover(struct daemon *daemon)
{
    keeper_wait(daemon->output.keeper);
    /* If the folder was removed and made again, it may be another writerd's. */
    daemon->recovery_pending =
        folder_restore(&daemon->folder) != 0 ||
        recover_folder(&daemon->folder, &daemon->clocks, note_stored, daemon) != 0;
    roster_rewind(&daemon->roster, daemon->output.vanished);
    if (daemon->output.error) {
        notices_rewind(&daemon->notices);
        if (daemon->kernel)
            daemon->kernel->rewind(daemon->kernel);
    }
    if (settings_consume(daemon->settings))
        roster_forget_writes(&daemon->roster);
    /* A full disk must not fill the memory too. */
    if (daemon->output.error && settings_consume(daemon->settings) && !daemon->settings->once)
        roster_evict(&daemon->roster, daemon->host.fd,
                     (struct tbus_leftover_cap){
                         tbus_memory_cap(&daemon->refill.cgroup, TBUS_FOR_LEFTOVER), UINT64_MAX});
    output_resume(&daemon->output);
    daemon->retry_at = tbus_monotonic_ns() + (daemon->recovery_pending ? 4 : 1) * RETRY_INTERVAL;
}

static void poll_kernel(const struct daemon *daemon)
{
    if (daemon->kernel)
        daemon->kernel->poll(daemon->kernel);
}

void daemon_start(struct daemon *daemon, const struct settings *settings, gid_t group)
{
    daemon->settings = settings;
    sweep_hurry(&daemon->sweep);
    view_survive_truncation();
    folder_open(&daemon->folder, settings->dir, group);
    host_open(&daemon->host, settings, group);
    daemon->handover = handover_start(&daemon->folder, settings->on_rotate);
    output_start(&daemon->output, settings, &daemon->folder, &daemon->clocks);
    clocks_start(&daemon->clocks);
    daemon->host.ticks_per_second = daemon->clocks.history.ticks_per_second;
    daemon->host.dir = daemon->folder.path;
    /* Producers that wait may as well do so while we recover. */
    if (!settings->once && !settings->collect)
        host_announce(&daemon->host);
    notices_start(&daemon->notices);
    roster_start(&daemon->roster, &daemon->host.bus, &daemon->clocks);
    daemon->roster.guest = settings->collect;
    if (settings->flight)
        flight_start(daemon);
    daemon->kernel = kernel_source_start(settings, &daemon->roster);
    daemon->crew = crew_start(&daemon->output, daemon->kernel, settings->threads);
    roster_add(&daemon->roster, producer_of_bus(daemon->host.bus.control));
    roster_update(&daemon->roster, tbus_monotonic_ns(), ROSTER_THOROUGH);
    poll_kernel(daemon);
    recover(daemon);
    if (settings->collect)
        guest_start(daemon);
    relay_step(daemon);
}

static void observe_clocks(struct daemon *daemon)
{
    const char *broke = clocks_observe(&daemon->clocks, tbus_clock_sample());
    if (broke)
        notices_add(&daemon->notices, NOTICE_CLOCK_BREAK,
                    daemon->clocks.latest.at[COLUMN_MONOTONIC], broke, 0);
}

void daemon_sweep(struct daemon *daemon, enum sweep_reach reach, int64_t now)
{
    if (daemon->settings->flight && !daemon->flight.copying) {
        observe_clocks(daemon);
        poll_kernel(daemon);
        daemon->sweep.pause = MIN(daemon->sweep.pause + daemon->sweep.pause / 4 + 1, FLIGHT_PAUSE);
        return;
    }
    sweep_plan(&daemon->sweep, &daemon->roster, reach, now);
    poll_kernel(daemon);
    /* After the heads were read, so that a sample follows every event that we store. */
    observe_clocks(daemon);
    if (daemon->output.error)
        return;
    crew_drain(daemon->crew, daemon->sweep.due.streams.items, daemon->sweep.due.streams.count,
               settings_consume(daemon->settings), reach == SWEEP_EVERYTHING);
    if (daemon->kernel && reach >= SWEEP_FLUSH &&
        (reach == SWEEP_EVERYTHING || !output_is_short_of_space(&daemon->output)))
        daemon->kernel->store(daemon->kernel, &daemon->output, reach == SWEEP_EVERYTHING);
    notices_drain(&daemon->notices, crew_drainer(daemon->crew));
    output_send(&daemon->output);
}

static void tend(struct daemon *daemon, int64_t now)
{
    if (host_renew(&daemon->host)) {
        roster_add(&daemon->roster, producer_of_bus(daemon->host.bus.control));
        daemon->roster.scan_at = 0;
    }
    output_tend(&daemon->output, now);
    /* Recovery takes every open segment for abandoned, so it runs only between segments. */
    if (now >= daemon->retry_at &&
        (daemon->output.error || (daemon->recovery_pending && daemon->output.fd < 0)))
        recover(daemon);
}

/* A process may overwrite by its own choice, and its rings then wait for an answer too. */
static void answer_triggers(struct daemon *daemon, int64_t now)
{
    if (host_count_triggers(&daemon->host) == 0)
        return;
    roster_update(&daemon->roster, now, ROSTER_ALL);
    for (size_t i = 0; i < daemon->roster.producers.count; i++)
        producer_take_trigger(daemon->roster.producers.items[i]);
    daemon_sweep(daemon, SWEEP_EVERYTHING, now);
    host_serve_triggers(&daemon->host);
}

static void serve_mode(struct daemon *daemon, int64_t now)
{
    if (daemon->settings->flight)
        flight_step(daemon);
    else if (daemon->settings->collect)
        guest_step(daemon);
    else
        answer_triggers(daemon, now);
}

static void rest(struct daemon *daemon, int64_t until)
{
    if (!output_wait(&daemon->output, until - tbus_monotonic_ns()))
        return;
    int64_t left = until - tbus_monotonic_ns();
    if (left > 0)
        tbus_futex_wait(&daemon->host.bus.control->doorbell, daemon->doorbell, left);
}

/* The bits are one reader's to clear, and the processes of a removed bus set them elsewhere. */
static bool heeds_stirring(const struct daemon *daemon)
{
    return !daemon->settings->collect && daemon->host.orphans.count == 0;
}

void daemon_step(struct daemon *daemon)
{
    int64_t now = tbus_monotonic_ns();
    uint32_t doorbell = atomic_load(&daemon->host.bus.control->doorbell);
    enum sweep_reach reach = SWEEP_BUSY;
    if (now >= daemon->flush_at) {
        tend(daemon, now);
        daemon->flush_at = now + FLUSH_INTERVAL;
        reach = SWEEP_FLUSH;
    } else if (now >= daemon->survey_at || doorbell != daemon->doorbell) {
        reach = SWEEP_STIRRED;
    }
    daemon->doorbell = doorbell;

    if (reach != SWEEP_BUSY) {
        daemon->survey_at = now + SURVEY_INTERVAL;
        relay_step(daemon);
        roster_reclaim(&daemon->roster);
        if (roster_update(&daemon->roster, now,
                          reach == SWEEP_STIRRED && heeds_stirring(daemon) ? ROSTER_STIRRED
                                                                           : ROSTER_ALL))
            sweep_hurry(&daemon->sweep);
    }
    daemon_sweep(daemon, reach, now);
    if (reach != SWEEP_BUSY)
        serve_mode(daemon, now);
    if (refill_step(&daemon->refill, &daemon->roster, now))
        sweep_hurry(&daemon->sweep);
    rest(daemon, now + daemon->sweep.pause);
}

void daemon_rotate(struct daemon *daemon)
{
    /* Regions that had to wait for a descriptor get one as the dead are reclaimed. */
    size_t before;
    do {
        int64_t now = tbus_monotonic_ns();
        roster_update(&daemon->roster, now, ROSTER_THOROUGH);
        daemon_sweep(daemon, SWEEP_EVERYTHING, now);
        while (!output_wait(&daemon->output, SECOND))
            continue;
        before = daemon->roster.producers.count;
        roster_reclaim(&daemon->roster);
    } while (daemon->roster.scan_at == 0 && daemon->roster.producers.count < before);
    output_seal(&daemon->output);
}

/* Nobody else knows this bus's name, so whatever stayed on it would stay for ever. */
static void dissolve_bus(struct daemon *daemon)
{
    struct map processes = {0}; /* one may have several regions */
    const struct source *example = NULL;
    for (size_t i = 0; i < daemon->roster.producers.count; i++) {
        const struct producer *producer = daemon->roster.producers.items[i];
        if (!producer->control && !producer->dead) {
            map_put(&processes, producer->source.process, 0, daemon);
            example = &producer->source;
        }
    }
    size_t running = processes.count;
    map_free(&processes);
    if (example)
        say("%zu traced %s still running, such as %u (%s); later events are not recorded", running,
            running == 1 ? "process is" : "processes are", example->pid, example->name);
    atomic_store(&daemon->host.bus.control->dissolved, true);
    tbus_bus_remove_regions(&daemon->host.bus);
}

/* No successor can find a region whose name is gone, so its process will go on unrecorded. */
static void abandon_nameless(struct daemon *daemon)
{
    for (size_t i = 0; i < daemon->roster.producers.count; i++) {
        struct producer *producer = daemon->roster.producers.items[i];
        struct stat file;
        producer_probe(producer);
        if (!producer->dead && fstat(producer->view.fd, &file) == 0 && file.st_nlink == 0) {
            say("the shared memory of process %u (%s) was removed, so its later events will be "
                "lost; restart it, and set RemoveIPC=no in logind.conf",
                producer->source.pid, producer->source.name);
            producer_abandon(producer);
        }
    }
}

bool daemon_stop(struct daemon *daemon, const volatile sig_atomic_t *hurry)
{
    relay_step(daemon);
    if (!daemon->settings->collect)
        abandon_nameless(daemon);
    if (daemon->settings->flight)
        flight_stop(daemon);
    else if (daemon->settings->collect)
        guest_stop(daemon);
    else
        answer_triggers(daemon, tbus_monotonic_ns());
    daemon_rotate(daemon);
    /* The fault may have passed, or been only this segment's. */
    if (daemon->output.error || daemon->recovery_pending) {
        recover(daemon);
        daemon_rotate(daemon);
    }
    bool whole = !daemon->output.error;
    if (!whole && daemon->settings->collect)
        say("some events could not be written; mend that, and collect again");
    else if (!whole)
        say("some events could not be written; mend that, then run: writerd --once --bus %s --dir "
            "DIR",
            daemon->host.bus.name);
    else if (daemon->settings->transient)
        dissolve_bus(daemon);

    whole &= output_close(&daemon->output);
    if (daemon->kernel)
        daemon->kernel->stop(daemon->kernel);
    crew_stop(daemon->crew);
    sweep_free(&daemon->sweep);
    roster_free(&daemon->roster);
    clocks_free(&daemon->clocks);
    host_close(&daemon->host);
    whole &= handover_stop(daemon->handover, hurry) || settings_stay(daemon->settings);
    folder_close(&daemon->folder);
    return whole;
}
