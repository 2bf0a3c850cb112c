/*
 * libbus-xray: keeps the sleds patched just while the filter lets calls through. Unpatched code
 * never comes our way, so it takes a thread to see that they are wanted again.
 */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>

#include "common/ticks.h"
#include "libbus/adapters/xray/xray.h"

enum {
    XRAY_PATCHED = 1
};

_Atomic uint32_t tbus_xray_patchings;

static int64_t poll_interval = 100 * MILLISECOND;
static pthread_mutex_t patching = PTHREAD_MUTEX_INITIALIZER; /* so that no fork splits one */
static bool patched;
static _Atomic bool main_thread_gone;

static void lock(void)
{
    pthread_mutex_lock(&patching);
}

static void unlock(void)
{
    pthread_mutex_unlock(&patching);
}

static void follow_filter(void)
{
    bool wanted = tbus_enabled(tbus_call_sites.begin[false]);
    if (wanted == patched)
        return;
    lock();
    patched = wanted;
    if (wanted) {
        atomic_fetch_add(&tbus_xray_patchings, 1);
        if (__xray_patch() != XRAY_PATCHED)
            fputs("tracebus: no calls are traced, as XRay may not patch the code; allow memory "
                  "that is writable and executable (MemoryDenyWriteExecute=no), or use "
                  "libbus-functions\n",
                  stderr);
    } else {
        __xray_unpatch();
    }
    unlock();
}

static void *watch(void *unused)
{
    pthread_setname_np(pthread_self(), "tracebus-xray");
    while (!atomic_load(&main_thread_gone)) {
        nanosleep(&(struct timespec){poll_interval / SECOND, poll_interval % SECOND}, NULL);
        follow_filter();
    }
    return NULL;
}

/* After pthread_exit() in main(), the watcher must not be what keeps the process alive. */
static void stop_watching(void *unused)
{
    atomic_store(&main_thread_gone, true);
}

static pthread_key_t main_key;

static void start_watching(void)
{
    sigset_t all;
    pthread_attr_t attributes;
    pthread_t watcher;
    sigfillset(&all);
    atomic_store(&main_thread_gone, false);
    pthread_setspecific(main_key, &main_key);
    pthread_attr_init(&attributes);
    pthread_attr_setsigmask_np(&attributes, &all);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_create(&watcher, &attributes, watch, NULL);
    pthread_attr_destroy(&attributes);
}

static void resume_in_child(void)
{
    unlock();
    start_watching();
}

__attribute__((constructor(102))) void tbus_xray_start(void)
{
    if (!tbus_calls_setting("TRACEBUS_XRAY_POLL", &poll_interval) || !tbus_calls_start() ||
        !tbus_xray_install_handlers())
        return;
    follow_filter();
    if (poll_interval > 0 && pthread_key_create(&main_key, stop_watching) == 0) {
        pthread_atfork(lock, unlock, resume_in_child);
        start_watching();
    }
}
