/* A host that reloads plugins under a thread that outlives them: test_function_safety.py */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    ROUNDS = 5
};

static pthread_barrier_t turn;
static void (*entry)(void);

static void *call_each_plugin(void *unused)
{
    for (pthread_barrier_wait(&turn); entry; pthread_barrier_wait(&turn)) {
        entry();
        pthread_barrier_wait(&turn);
    }
    return NULL;
}

static long address_space_in_pages(void)
{
    char line[64] = "";
    FILE *file = fopen("/proc/self/statm", "r");
    if (!file || !fgets(line, sizeof line, file))
        abort();
    fclose(file);
    return strtol(line, NULL, 10);
}

/* Prints by how many pages the process grew after the first round. */
int main(int argc, char **argv)
{
    pthread_t thread;
    pthread_barrier_init(&turn, NULL, 2);
    pthread_create(&thread, NULL, call_each_plugin, NULL);
    long pages = 0;
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 1; i < argc; i++) {
            void *plugin = dlopen(argv[i], RTLD_NOW);
            if (!plugin)
                return fprintf(stderr, "%s\n", dlerror());
            entry = (void (*)(void))dlsym(plugin, "entry");
            pthread_barrier_wait(&turn);
            pthread_barrier_wait(&turn);
            dlclose(plugin);
            if (dlopen(argv[i], RTLD_NOW | RTLD_NOLOAD))
                return fprintf(stderr, "%s stayed loaded\n", argv[i]);
        }
        pages = round == 0 ? address_space_in_pages() : pages;
    }
    printf("%ld\n", address_space_in_pages() - pages);
    entry = NULL;
    pthread_barrier_wait(&turn);
    pthread_join(thread, NULL);
    return 0;
}
