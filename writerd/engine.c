#include "writerd/engine.h"

#include <sys/stat.h>

#include "common/message.h"
#include "writerd/kernel/source.h"
#include "writerd/store/recovery.h"

#define SURVEY_INTERVAL (4 * MILLISECOND)  /* between looks for rings that have become busy */
#define FLUSH_INTERVAL (100 * MILLISECOND) /* how long a lone event may wait for company */
#define RETRY_INTERVAL (250 * MILLISECOND) /* after a failed write */
#define HOLDING_FLUSH_INTERVAL (20 * MILLISECOND) /* a holder works in one go at each flush */

static bool releases_rings(const struct engine *engine)
{
    return engine->mode->ring_use == RING_RELEASE;
}

static enum tbus_write write_kind(const struct engine *engine)
{
    return releases_rings(engine) ? TBUS_WRITE_DRAINING : TBUS_WRITE_SNAPSHOT;
}

/* Whether waiting for the disk would cost events, and no later run is expected to store them. */
static bool must_keep_up(const struct engine *engine)
{
    return releases_rings(engine) && !engine->settings->once;
}

struct drainer *engine_drainer(const struct engine *engine)
{
    return drain_pool_drainer(engine->drain_pool);
}

void engine_rewind(struct engine *engine)
{
    if (engine->mode->holder)
        engine->mode->holder->forget(engine->mode->holder);
    producer_set_rewind(&engine->producers, engine->output.vanished);
    if (engine->kernel)
        engine->kernel->rewind(engine->kernel);
}

static void note_stored(void *context, const struct batch *batch)
{
    struct engine *engine = context;
    if (engine->mode->owns_bus)
        producer_set_note_stored(&engine->producers, batch, write_kind(engine));
}

/* After a failed write, as after a kill -9, the files say what is stored and the rings hold the
 * rest. */
static void recover(struct engine *engine)
{
    sync_thread_wait(engine->output.sync_thread);
    /* If the folder was removed and made again, it may be another writerd's. */
    engine->recovery_pending =
        folder_restore(&engine->folder) != 0 ||
        recover_folder(&engine->folder, &engine->clocks, note_stored, engine) != 0;
    if (engine->output.error)
        notices_rewind(&engine->notices);
    engine_rewind(engine);
    if (engine->mode->owns_bus)
        producer_set_forget_writes(&engine->producers, write_kind(engine));
    /* A full disk must not fill the memory too. */
    if (engine->output.error && must_keep_up(engine))
        producer_set_evict(
            &engine->producers, engine->host.fd,
            (struct tbus_leftover_cap){tbus_memory_cap(&engine->refill.cgroup, TBUS_FOR_LEFTOVER),
                                       UINT64_MAX});
    segment_writer_resume(&engine->output);
    engine->retry_at = tbus_monotonic_ns() + (engine->recovery_pending ? 4 : 1) * RETRY_INTERVAL;
}

static void poll_kernel(const struct engine *engine)
{
    if (engine->kernel)
        engine->kernel->poll(engine->kernel);
}

void engine_start(struct engine *engine, const struct settings *settings, struct mode *mode,
                  gid_t group)
{
    engine->settings = settings;
    engine->mode = mode;
    sweep_hurry(&engine->sweep);
    view_survive_truncation();
    folder_open(&engine->folder, settings->dir, group);
    host_open(&engine->host, settings, mode->owns_bus, group);
    engine->handover = handover_start(&engine->folder, settings->on_rotate);
    segment_writer_start(&engine->output, settings, &engine->folder, &engine->clocks);
    engine->output.counts_when_low = must_keep_up(engine);
    engine->host.keeps_history = mode->ring_use == RING_COPY;
    clocks_start(&engine->clocks);
    engine->host.ticks_per_second = engine->clocks.history.ticks_per_second;
    engine->host.dir = engine->folder.path;
    /* Producers that wait may as well do so while we recover. */
    if (!settings->once && mode->owns_bus)
        host_announce(&engine->host);
    notices_start(&engine->notices);
    producer_set_start(&engine->producers, &engine->host.bus, &engine->clocks);
    engine->producers.read_only = !mode->owns_bus;
    if (mode->watches_exits)
        engine->producers.most /= 2;
    engine->relay = (struct relay){.host = &engine->host,
                                   .producers = &engine->producers,
                                   .output = &engine->output,
                                   .notices = &engine->notices,
                                   .releases_rings = releases_rings(engine)};
    engine->kernel = kernel_source_start(settings, &engine->producers);
    if (engine->kernel && mode->holder)
        engine->kernel->filter = mode->holder->filter;
    engine->drain_pool = drain_pool_start(&engine->output, engine->kernel, settings->threads);
    producer_set_add(&engine->producers, producer_of_bus(engine->host.bus.control));
    producer_set_update(&engine->producers, tbus_monotonic_ns(), SCAN_THOROUGH);
    poll_kernel(engine);
    recover(engine);
    if (mode->start)
        mode->start(mode, engine);
    relay_step(&engine->relay);
}

static void observe_clocks(struct engine *engine)
{
    const char *broke = clocks_observe(&engine->clocks, tbus_clock_sample());
    if (broke)
        notices_add(&engine->notices, NOTICE_CLOCK_BREAK,
                    engine->clocks.latest.at[COLUMN_MONOTONIC], broke, 0);
}

static void drain_due(struct engine *engine, enum sweep_reach reach, int64_t now)
{
    const struct stream_list *due = &engine->sweep.due;
    struct drain_holder *holder = engine->mode->holder;
    struct drain_request request = {engine->mode->ring_use, reach == SWEEP_EVERYTHING, holder};
    drain_pool_run(engine->drain_pool, due->streams.items, due->streams.count, request);
    if (!holder || reach < SWEEP_FLUSH)
        return;
    holder->pass_on(holder, engine_drainer(engine), now, request.everything);
    /* Only now can those streams end. */
    if (request.everything && !engine->output.error)
        drain_pool_run(engine->drain_pool, due->streams.items, due->streams.count, request);
}

void engine_sweep(struct engine *engine, enum sweep_reach reach, int64_t now)
{
    if (engine->paused)
        sweep_rest(&engine->sweep);
    else
        sweep_plan(&engine->sweep, &engine->producers, reach, now);
    poll_kernel(engine);
    /* After the heads were read, so that a sample follows every event that we store. */
    observe_clocks(engine);
    if (engine->paused || engine->output.error)
        return;
    drain_due(engine, reach, now);
    bool everything = reach == SWEEP_EVERYTHING;
    if (engine->kernel && (everything || (reach == SWEEP_FLUSH &&
                                          !segment_writer_is_short_of_space(&engine->output))))
        engine->kernel->store(engine->kernel, &engine->output, everything);
    notices_drain(&engine->notices, engine_drainer(engine));
    segment_writer_send(&engine->output);
}

static void tend(struct engine *engine, int64_t now)
{
    if (host_renew(&engine->host)) {
        producer_set_add(&engine->producers, producer_of_bus(engine->host.bus.control));
        engine->producers.scan_at = 0;
    }
    segment_writer_tend(&engine->output, now);
    /* Recovery takes every open segment for abandoned, so it runs only between segments. */
    if (now >= engine->retry_at &&
        (engine->output.error || (engine->recovery_pending && engine->output.fd < 0)))
        recover(engine);
}

static void rest(struct engine *engine, int64_t until)
{
    if (!segment_writer_wait(&engine->output, until - tbus_monotonic_ns()))
        return;
    int64_t left = until - tbus_monotonic_ns();
    if (left > 0)
        tbus_futex_wait(&engine->host.bus.control->doorbell, engine->doorbell, left);
}

/* The bits are one reader's to clear, and the processes of a removed bus set them elsewhere. */
static bool uses_active_bits(const struct engine *engine)
{
    return engine->mode->owns_bus && engine->host.orphans.count == 0;
}

void engine_step(struct engine *engine)
{
    int64_t now = tbus_monotonic_ns();
    uint32_t doorbell = atomic_load(&engine->host.bus.control->doorbell);
    enum sweep_reach reach = SWEEP_BUSY;
    if (now >= engine->flush_at) {
        tend(engine, now);
        engine->flush_at = now + (engine->mode->holder ? HOLDING_FLUSH_INTERVAL : FLUSH_INTERVAL);
        reach = SWEEP_FLUSH;
    } else if (now >= engine->survey_at || doorbell != engine->doorbell) {
        reach = SWEEP_ACTIVE;
    }
    engine->doorbell = doorbell;

    if (reach != SWEEP_BUSY) {
        engine->survey_at = now + SURVEY_INTERVAL;
        relay_step(&engine->relay);
        producer_set_reclaim(&engine->producers);
        if (producer_set_update(&engine->producers, now,
                                reach == SWEEP_ACTIVE && uses_active_bits(engine) ? SCAN_ACTIVE
                                                                                  : SCAN_ALL))
            sweep_hurry(&engine->sweep);
    }
    engine_sweep(engine, reach, now);
    if (reach != SWEEP_BUSY)
        engine->mode->step(engine->mode, engine, now);
    if (refill_step(&engine->refill, &engine->producers, now))
        sweep_hurry(&engine->sweep);
    rest(engine, now + engine->sweep.pause);
}

void engine_rotate(struct engine *engine)
{
    /* Regions that had to wait for a descriptor get one as the dead are reclaimed. */
    size_t before;
    do {
        int64_t now = tbus_monotonic_ns();
        producer_set_update(&engine->producers, now, SCAN_THOROUGH);
        engine_sweep(engine, SWEEP_EVERYTHING, now);
        while (!segment_writer_wait(&engine->output, SECOND))
            continue;
        before = engine->producers.all.count;
        producer_set_reclaim(&engine->producers);
    } while (engine->producers.scan_at == 0 && engine->producers.all.count < before);
    segment_writer_seal(&engine->output);
}

/* Nobody else knows this bus's name, so whatever stayed on it would stay for ever. */
static void dissolve_bus(struct engine *engine)
{
    struct map processes = {0}; /* one may have several regions */
    const struct source *example = NULL;
    for (size_t i = 0; i < engine->producers.all.count; i++) {
        const struct producer *producer = engine->producers.all.items[i];
        if (!producer->control && !producer->dead) {
            map_put(&processes, producer->source.process, 0, engine);
            example = &producer->source;
        }
    }
    size_t running = processes.count;
    map_free(&processes);
    if (example)
        say("%zu traced %s still running, such as %u (%s); later events are not recorded", running,
            running == 1 ? "process is" : "processes are", example->pid, example->name);
    atomic_store(&engine->host.bus.control->dissolved, true);
    tbus_bus_remove_regions(&engine->host.bus);
}

/* No successor can find a region whose name is gone, so its process will go on unrecorded. */
static void abandon_nameless(struct engine *engine)
{
    for (size_t i = 0; i < engine->producers.all.count; i++) {
        struct producer *producer = engine->producers.all.items[i];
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

bool engine_stop(struct engine *engine, const volatile sig_atomic_t *hurry)
{
    relay_step(&engine->relay);
    if (engine->mode->owns_bus)
        abandon_nameless(engine);
    engine->mode->stop(engine->mode, engine);
    engine_rotate(engine);
    /* The fault may have passed, or been only this segment's. */
    if (engine->output.error || engine->recovery_pending) {
        recover(engine);
        engine_rotate(engine);
    }
    bool whole = !engine->output.error;
    if (!whole && !engine->mode->owns_bus)
        say("some events could not be written; mend that, and collect again");
    else if (!whole)
        say("some events could not be written; mend that, then run: writerd --once --bus %s --dir "
            "DIR",
            engine->host.bus.name);
    else if (engine->settings->transient)
        dissolve_bus(engine);

    whole &= segment_writer_close(&engine->output);
    if (engine->kernel)
        engine->kernel->stop(engine->kernel);
    drain_pool_stop(engine->drain_pool);
    sweep_free(&engine->sweep);
    producer_set_free(&engine->producers);
    clocks_free(&engine->clocks);
    host_close(&engine->host);
    whole &= handover_stop(engine->handover, hurry) || settings_stay(engine->settings);
    folder_close(&engine->folder);
    return whole;
}
