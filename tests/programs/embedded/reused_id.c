/*
 * In a PID namespace of its own, gives two threads one id and one stack, while a third takes over
 * the ring of the first. All emit through the plugin that the argument names.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    REUSED_ID = 500
};

static void (*mark)(void);
static pthread_barrier_t turn;

static void *emit_if_reused(void *got_id)
{
    if (gettid() == REUSED_ID) {
        mark();
        *(bool *)got_id = true;
    }
    return NULL;
}

static void *emit_in_turns(void *unused)
{
    for (int round = 0; round < 2; round++) {
        pthread_barrier_wait(&turn);
        for (int i = 0; i < 10; i++)
            mark();
        pthread_barrier_wait(&turn);
    }
    return NULL;
}

/* The kernel frees an id a moment after its thread is gone. */
static void run_with_reused_id(void)
{
    for (bool got_id = false; !got_id;) {
        FILE *last = fopen("/proc/sys/kernel/ns_last_pid", "w");
        if (!last || fprintf(last, "%d", REUSED_ID - 1) < 0 || fclose(last) != 0)
            abort();
        pthread_t thread;
        pthread_create(&thread, NULL, emit_if_reused, &got_id);
        pthread_join(thread, NULL);
    }
}

int main(int argc, char **argv)
{
    void *plugin = dlopen(argv[1], RTLD_NOW);
    ((int (*)(void))dlsym(plugin, "plugin_run"))();
    mark = (void (*)(void))dlsym(plugin, "plugin_mark");
    pthread_barrier_init(&turn, NULL, 2);
    pthread_t lasting;
    pthread_create(&lasting, NULL, emit_in_turns, NULL);
    for (int round = 0; round < 2; round++) {
        run_with_reused_id();
        pthread_barrier_wait(&turn);
        pthread_barrier_wait(&turn);
    }
    return pthread_join(lasting, NULL);
}
