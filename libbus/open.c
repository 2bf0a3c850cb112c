/* Joining and leaving the bus. */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "libbus/state.h"
#include "libbus/unload.h"
#include "shm/survey.h"

struct tbus_program tbus_program = {.closed_gate = TBUS_GATE_OFF};

/* Guards opening and closing. It lives where fork wipes it, so a child never inherits it locked. */
static pthread_mutex_t *_Atomic lock_page;

static pthread_mutex_t *open_lock(void)
{
    if (!atomic_load(&lock_page))
        atomic_compare_exchange_strong(&lock_page, &(pthread_mutex_t *){NULL},
                                       tbus_map_unforked(sizeof(pthread_mutex_t)));
    return atomic_load(&lock_page);
}

static void mark_closed(bool closed)
{
    struct tbus_presence *process = tbus_ready_process();
    if (process)
        atomic_store(&process->region->closed, closed);
}

/* Tells writerd that the process did not crash. Later events are still stored. */
__attribute__((destructor)) static void note_clean_exit(void)
{
    mark_closed(true);
    if (tbus_table())
        tbus_note_last_name();
}

/* After the plugin's own destructors, which may emit. */
__attribute__((destructor(101))) static void leave_with_plugin(void)
{
    struct tbus_presence *process = tbus_process();
    if (!process || !tbus_is_unloading())
        return;
    atomic_store(&tbus_program.opens, 0);
    for (struct tbus_presence *earlier; process; process = earlier) {
        earlier = process->earlier;
        if (process->table)
            tbus_region_unmap(process);
        if (process->control)
            munmap(process->control, sizeof *process->control);
        munmap(process, sizeof *process);
    }
    munmap(lock_page, sizeof(pthread_mutex_t));
    tbus_program.process = NULL;
    tbus_forget_identity();
}

/* Only a hint, which tells this child from one that it starts with vfork() before any event. */
static void note_fork(void)
{
    struct tbus_presence *process = tbus_process();
    if (process)
        process->pid = (pid_t)tbus_raw_syscall(SYS_getpid, 0, 0, 0, 0);
}

static void set_opens(uint32_t opens)
{
    atomic_store(&tbus_program.opens, opens);
    __atomic_store_n(&tbus_program.closed_gate, opens ? TBUS_GATE_ASK : TBUS_GATE_OFF,
                     __ATOMIC_SEQ_CST);
    mark_closed(opens == 0);
    if (opens == 0 && tbus_table())
        tbus_reset_gates(tbus_table(), atomic_load(&tbus_process()->table_reserved));
}

/*
 * An earlier region stays mapped and alive, because another thread may be inside an event on it.
 * The caller holds the lock of the present presence.
 */
static int renew_process(const struct tbus_config *config)
{
    struct tbus_presence *process = tbus_process();
    if (!process)
        pthread_atfork(NULL, NULL, note_fork);
    /* A process has one name, so what a child emitted before it chose its own stays apart. */
    if (process && tbus_table() && !process->configured &&
        strcmp(config->name, tbus_program.config.name) != 0)
        atomic_store(&atomic_load(&tbus_identity_link)->process, 0);
    if (!process || tbus_table()) {
        process = tbus_map_unforked(sizeof *process);
        tbus_program.mapped.start = NULL;
    }
    if (!process)
        return -ENOMEM;
    if (process != tbus_process())
        process->earlier = tbus_process();
    process->control = config->bus.control;

    enum tbus_clock_source clock = config->clock;
    if (!clock)
        clock = atomic_load(&config->bus.control->clock);

    struct tbus_setup setup;
    tbus_setup_begin(&setup, process == tbus_process() ? NULL : &process->setup);
    tbus_program.config = *config;
    tbus_program.monotonic =
        clock == TBUS_CLOCK_MONOTONIC || (clock != TBUS_CLOCK_TSC && !tbus_counter_is_trusted());
    /* Release: the partner is the acquire in tbus_process(). */
    __atomic_store_n(&tbus_program.process, process, __ATOMIC_RELEASE);
    int error = tbus_region_create(process);
    tbus_setup_end(&setup);
    return error == -ENOSPC ? 0 : error;
}

static bool region_suits(const struct tbus_config *wanted)
{
    const struct tbus_config *own = &tbus_program.config;
    return tbus_table() && wanted->bus.control->id == own->bus.control->id &&
           wanted->ring_size == own->ring_size && wanted->budget == own->budget &&
           wanted->on_full == own->on_full && wanted->clock == own->clock &&
           strcmp(wanted->name, own->name) == 0 && strcmp(wanted->enable, own->enable) == 0;
}

static int join_bus(const struct tbus_options *options)
{
    struct tbus_config config;
    int error = tbus_config_load(&config, options);
    int fd = error ? error : tbus_bus_attach(&config.bus, TBUS_ATTACH_CREATE);
    if (fd < 0)
        return fd;
    close(fd);
    /* Another thread of a forked child may be making a region for its first event. */
    struct tbus_setup setup;
    tbus_setup_begin(&setup, tbus_process() ? &tbus_process()->setup : NULL);
    if (region_suits(&config))
        tbus_bus_detach(&config.bus);
    else
        error = renew_process(&config);
    tbus_setup_end(&setup);
    return error;
}

static int open_locked(const struct tbus_options *options)
{
    uint32_t opens = atomic_load(&tbus_program.opens);
    /* A forked child may have emitted already, if only the ends of the scopes that it inherited. */
    bool joins = opens == 0 || (options && !(tbus_table() && tbus_process()->configured));
    int error = joins ? join_bus(options) : 0;
    if (error)
        return error;
    tbus_process()->configured = true;
    set_opens(opens + 1);
    error = tbus_thread_attach(true);
    /* With no room for a ring or a region, it is still on the bus, and its events are counted. */
    if (!error || error == -ENOSPC || tbus_table())
        return 0;
    set_opens(opens);
    return error;
}

int tbus_open(const struct tbus_options *options)
{
    if (tbus_self.in_setup)
        return -EDEADLK;
    struct tbus_setup unlocked, locked;
    tbus_setup_begin(&unlocked, NULL);
    pthread_mutex_t *lock = open_lock();
    /* Outside our lock: a constructor that calls us holds the loader's, and would deadlock. */
    int error = lock ? tbus_survey_modules() : -ENOMEM;
    if (!error) {
        tbus_setup_begin(&locked, lock);
        error = open_locked(options);
        tbus_setup_end(&locked);
    }
    tbus_setup_end(&unlocked);
    return error;
}

void tbus_close(void)
{
    if (atomic_load(&tbus_program.opens) == 0 || tbus_self.in_setup)
        return;
    struct tbus_setup setup;
    tbus_setup_begin(&setup, open_lock());
    uint32_t opens = atomic_load(&tbus_program.opens);
    set_opens(opens ? opens - 1 : 0);
    tbus_setup_end(&setup);
}
