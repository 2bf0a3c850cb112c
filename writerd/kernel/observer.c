#include "writerd/kernel/observer.h"

#include <errno.h>
#include <signal.h>
#include <sys/param.h>
#include <unistd.h>

#include "common/message.h"
#include "writerd/kernel/channels.h"

#define ROUND_INTERVAL MILLISECOND
#define RETRY_INTERVAL (200 * MICROSECOND)
#define IDLE_INTERVAL (4 * MILLISECOND)   /* when no watched thread has blocked for a while */
#define BUSY_INTERVAL (3 * MILLISECOND)   /* when each round takes a CPU from somebody */
#define SCHED_INTERVAL (10 * MILLISECOND) /* when only buffers are read */
#define IDLE_AFTER (500 * MILLISECOND)
#define CPUS_INTERVAL (100 * MILLISECOND)
#define TIDY_INTERVAL (500 * MILLISECOND)
#define LONGEST_WAIT (5 * SECOND) /* for a round; reading a process can hang with it */

static void take_loss(struct observer *observer, const struct perf_record *record)
{
    struct journal *journal = observer->journal;
    if (record->channel == CHANNEL_SWITCHES) {
        switches_note_cpu(&observer->switches, record);
        journal_add_loss(journal, TRACK_SWITCHES, record->lost.count, record->lost.since,
                         record->time);
        watching_note_loss(&observer->watching);
        return;
    }
    journal_add(journal, &journal->kernel_thread, EVIDENCE_GAP, record->time, record->cpu,
                (const struct journal_value[]){value_time(record->time - record->lost.since),
                                               value_number(record->lost.count)});
}

static void take_sample(struct observer *observer, const struct perf_record *record)
{
    struct watching *watching = &observer->watching;
    if (record->type == PERF_SAMPLE && record->sample.tag == TAG_WAKEUP) {
        struct kernel_task *woken = wakeups_take(&watching->wakeups, record);
        if (woken)
            looks_note(&observer->looks, woken);
        return;
    }
    struct kernel_task *task = tasks_find(&observer->tasks, record->task, record->time);
    if (!task || task->ended || task->process->role == ROLE_STRANGER)
        return;
    if (record->type == PERF_MAPPED) {
        address_space_add(&task->process->space, &record->mapping);
    } else if (record->type == PERF_SAMPLE && task_is_watched(task)) {
        samples_take(&watching->samples, task, record);
    }
}

/* The kernel reports no last switch, but the thread has left its CPU for good. */
static void end_life(struct observer *observer, struct kernel_task *task,
                     const struct perf_record *record)
{
    if (task->ended)
        return;
    if (task->ended_wait.until)
        switches_divide_wait(&observer->switches, task);
    switches_out(&observer->switches, task, record);
}

static void take_switch(struct observer *observer, const struct perf_record *record)
{
    struct kernel_tasks *tasks = &observer->tasks;
    switches_note_cpu(&observer->switches, record);
    if (record->task.pid <= 0 || record->task.tid <= 0)
        return;
    if (record->type == PERF_BORN) {
        watching_welcome(&observer->watching,
                         tasks_note_birth(tasks, record->task, record->other, record->time));
        return;
    }
    struct kernel_task *task = tasks_meet(tasks, record->task);
    if (record->type == PERF_EXECUTED) {
        end_life(observer, task, record);
        task = tasks_note_exec(tasks, task, record->name, record->time);
        switches_in(&observer->switches, task, record->time, record->cpu);
        watching_welcome(&observer->watching, task);
        return;
    }
    if (task->ended)
        return;
    task->heard_at = record->time;
    if (record->type == PERF_RENAMED) {
        tasks_rename(tasks, task, record->name);
    } else if (record->type == PERF_EXITED) {
        end_life(observer, task, record);
        tasks_note_exit(tasks, task, record->time);
    } else if (record->type == PERF_SWITCHED_IN) {
        switches_in(&observer->switches, task, record->time, record->cpu);
    } else {
        sample_rates_count(&observer->watching.samples.rates, task, record);
        switches_out(&observer->switches, task, record);
    }
    if (record->type == PERF_BLOCKED)
        wakeups_count(&observer->watching.wakeups, task, record->time);
    if (task_is_watched(task))
        looks_note(&observer->looks, task);
}

static void take_record(void *context, const struct perf_record *record)
{
    struct observer *observer = context;
    yielding_offer(&observer->yielding);
    if (record->type == PERF_LOST)
        take_loss(observer, record);
    else if (record->channel == CHANNEL_SAMPLES)
        take_sample(observer, record);
    else
        take_switch(observer, record);
}

void observer_emit(struct observer *observer, const struct extension_event *event)
{
    struct kernel_task *task = tasks_find(&observer->tasks, event->task, event->time);
    task = task ? task : tasks_meet(&observer->tasks, event->task);
    if (!task_is_watched(task))
        tasks_set_role(&observer->tasks, task->process, ROLE_WATCHED);
    tasks_identify(&observer->tasks, task);
    journal_add_extension(observer->journal, &task->journal, observer->extension, event);
}

void observer_lose(struct observer *observer, uint64_t count, int64_t since, int64_t until)
{
    journal_add_loss(observer->journal, TRACK_EXTENSION, count, since, until);
}

/* Every stretch of a trace that has evidence says how much could have been seen. */
static void repeat_tier(struct observer *observer, int64_t now)
{
    struct journal *journal = observer->journal;
    const struct watching *watching = &observer->watching;
    if (now < observer->tier_at || journal->watched_events == observer->events_at_tier ||
        !(journal->settings->causes || journal->settings->sched))
        return;
    observer->tier_at = now + SECOND;
    observer->events_at_tier = journal->watched_events;
    bool has_samples = journal->settings->causes && watching->tier != TIER_PROC;
    journal_add(journal, &journal->kernel_thread, EVIDENCE_TIER, observer->horizon, PACK_NO_CPU,
                (const struct journal_value[]){
                    value_text(evidence_tiers[watching->tier]),
                    value_number(has_samples ? journal->settings->sample_rate : 0),
                    value_number(watching->wakeups.perf != NULL)});
}

static void check_cpus(struct observer *observer, int64_t now)
{
    struct watching *watching = &observer->watching;
    if (watching->tier != TIER_PROC && cpus_have_arrived(&watching->perf.cpus)) {
        perf_read(&watching->perf, tbus_monotonic_ns(), take_record, observer);
        watching_reopen(watching);
        journal_add_loss(observer->journal, TRACK_SWITCHES, 1, observer->cpus_checked_at,
                         tbus_monotonic_ns());
    }
    observer->cpus_checked_at = now;
}

static void go_round(struct observer *observer, const struct claim_list *claims, bool everything)
{
    struct watching *watching = &observer->watching;
    int64_t now = tbus_monotonic_ns();
    observer->looks.wants_retry = false;
    if (watching->tier != TIER_PROC)
        perf_read(&watching->perf, now, take_record, observer);
    watching_discover(watching, now);
    for (size_t i = 0; i < claims->list.count; i++)
        claims_apply(watching, &claims->list.items[i]);
    wakeups_tend(&watching->wakeups, now);
    sample_rates_tend(&watching->samples.rates, &watching->perf, &observer->switches, now);
    looks_take(&observer->looks, now);
    cgroups_poll(&observer->cgroups, now);
    if (observer->extension)
        observer->extension->read(observer->extension, observer, now);
    if (everything || now - observer->cpus_checked_at >= CPUS_INTERVAL)
        check_cpus(observer, now);
    repeat_tier(observer, now);
    int64_t complete = kallsyms_tend(&observer->kallsyms, now, everything);
    journal_publish(observer->journal, complete);
    observer->horizon = now;

    /* A question about a kernel stack points to its task. */
    if (now >= observer->tidy_at && complete == now &&
        pthread_mutex_trylock(&observer->journal->storing) == 0) {
        observer->tidy_at = now + TIDY_INTERVAL;
        tasks_tidy(&observer->tasks, now);
        pthread_mutex_unlock(&observer->journal->storing);
        perf_tidy(&watching->perf);
    }
}

static int64_t next_round(const struct observer *observer)
{
    int64_t now = observer->horizon;
    if (observer->looks.wants_retry)
        return now + RETRY_INTERVAL;
    if (observer->watching.perf.filling || observer->extension)
        return now + ROUND_INTERVAL;
    if (!observer->journal->settings->causes)
        return now + SCHED_INTERVAL;
    if (now - observer->looks.active_at > IDLE_AFTER)
        return now + IDLE_INTERVAL;
    return now + (observer->watching.load.runnable > observer->cpu_count ? BUSY_INTERVAL
                                                                         : ROUND_INTERVAL);
}

static struct timespec timespec_of(int64_t time)
{
    return (struct timespec){.tv_sec = time / SECOND, .tv_nsec = time % SECOND};
}

static void *observe(void *context)
{
    struct observer *observer = context;
    pthread_setname_np(pthread_self(), "writerd-kernel");
    if (observer->watching.tier == TIER_PRIVILEGED && observer->journal->settings->causes &&
        settings_stay(observer->journal->settings))
        kallsyms_start_reading(&observer->kallsyms);
    yielding_start(&observer->yielding);
    int64_t due = INT64_MAX;
    struct claim_list claims = {0};
    pthread_mutex_lock(&observer->lock);
    while (!observer->is_stopping) {
        struct claim_list emptied = {.list = {claims.list.items, 0, claims.list.capacity}};
        claims = observer->claims;
        observer->claims = emptied;
        observer->has_new_process = false;
        uint64_t asked = observer->rounds_asked;
        bool everything = asked != observer->rounds_answered;
        pthread_mutex_unlock(&observer->lock);

        yielding_begin_round(&observer->yielding, due);
        go_round(observer, &claims, everything);

        due = MAX(next_round(observer), tbus_monotonic_ns());
        const struct timespec until = timespec_of(due);
        pthread_mutex_lock(&observer->lock);
        observer->rounds_answered = asked;
        pthread_cond_signal(&observer->answered);
        if (!observer->is_stopping && !observer->has_new_process && observer->rounds_asked == asked)
            pthread_cond_clockwait(&observer->asked, &observer->lock, CLOCK_MONOTONIC, &until);
    }
    pthread_mutex_unlock(&observer->lock);
    free(claims.list.items);
    return NULL;
}

static void free_parts(struct observer *observer)
{
    kallsyms_free(&observer->kallsyms);
    watching_stop(&observer->watching);
    looks_free(&observer->looks);
    switches_free(&observer->switches);
    cgroups_free(&observer->cgroups);
    tasks_free(&observer->tasks);
    free(observer->claims.list.items);
}

bool observer_start(struct observer *observer, struct journal *journal,
                    struct kernel_extension *extension, size_t descriptors)
{
    *observer = (struct observer){
        .journal = journal,
        .extension = extension,
        .tasks = {.journal = journal},
        .switches = {.tasks = &observer->tasks, .cgroups = &observer->cgroups},
        .looks = {.switches = &observer->switches,
                  .yielding = &observer->yielding,
                  .inspects = journal->settings->causes},
        .watching = {.tasks = &observer->tasks,
                     .looks = &observer->looks,
                     .extension = extension,
                     .samples = {.tasks = &observer->tasks, .kallsyms = &observer->kallsyms},
                     .wakeups = {.tasks = &observer->tasks, .kallsyms = &observer->kallsyms}},
        .cpu_count = (size_t)sysconf(_SC_NPROCESSORS_ONLN),
        .horizon = tbus_monotonic_ns(),
        .cpus_checked_at = tbus_monotonic_ns(),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .asked = PTHREAD_COND_INITIALIZER,
        .answered = PTHREAD_COND_INITIALIZER};
    if (!watching_start(&observer->watching, descriptors)) {
        free_parts(observer);
        return false;
    }
    sigset_t all, original;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &original);
    int error = pthread_create(&observer->thread, NULL, observe, observer);
    pthread_sigmask(SIG_SETMASK, &original, NULL);
    if (error) {
        say("recording nothing from the kernel, as no thread can be started: %s; raise 'ulimit -u'",
            strerror(error));
        free_parts(observer);
    }
    return !error;
}

void observer_claim(struct observer *observer, const struct ring_claim *claim)
{
    enum {
        MOST_CLAIMS = 1 << 16 /* a thread's claim is repeated with its next batch */
    };
    pthread_mutex_lock(&observer->lock);
    if (observer->claims.list.count < MOST_CLAIMS)
        *array_push(&observer->claims.list) = *claim;
    observer->has_new_process |= claim->number == 0;
    pthread_mutex_unlock(&observer->lock);
    if (claim->number == 0)
        pthread_cond_signal(&observer->asked);
}

/* Returns false once the thread has not run at all for LONGEST_WAIT. The caller holds the lock. */
static bool await_answer(struct observer *observer)
{
    clockid_t clock;
    pthread_getcpuclockid(observer->thread, &clock);
    while (observer->rounds_answered != observer->rounds_asked) {
        int64_t ran = tbus_clock_ns(clock);
        const struct timespec until = timespec_of(tbus_monotonic_ns() + LONGEST_WAIT);
        if (pthread_cond_clockwait(&observer->answered, &observer->lock, CLOCK_MONOTONIC, &until) ==
                ETIMEDOUT &&
            tbus_clock_ns(clock) == ran)
            return false;
    }
    return true;
}

bool observer_catch_up(struct observer *observer)
{
    pthread_mutex_lock(&observer->lock);
    /* If it has not answered the last request, it is still stuck and no use waiting for. */
    bool was_stuck = observer->rounds_answered != observer->rounds_asked;
    observer->rounds_asked++;
    pthread_cond_signal(&observer->asked);
    bool has_answered = !was_stuck && await_answer(observer);
    pthread_mutex_unlock(&observer->lock);
    return has_answered;
}

bool observer_stop(struct observer *observer)
{
    pthread_mutex_lock(&observer->lock);
    observer->is_stopping = true;
    pthread_cond_signal(&observer->asked);
    pthread_mutex_unlock(&observer->lock);
    const struct timespec until = timespec_of(tbus_clock_ns(CLOCK_REALTIME) + LONGEST_WAIT);
    if (pthread_timedjoin_np(observer->thread, NULL, &until) != 0)
        return false;
    free_parts(observer);
    return true;
}
