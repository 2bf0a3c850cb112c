/*
 * A host that is not traced. It loads each plugin in turn under the name ./plugin.so, calls it from
 * this thread and from one that outlives it, and unloads it. It prints each build's number. Then it
 * prints how many mappings of shared memory it has, and how often the other thread called malloc().
 */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pthread_barrier_t turn;
static void (*mark)(void);
static __thread int counting;
static int allocations;

#ifndef __SANITIZE_ADDRESS__
void *__libc_malloc(size_t size);

void *malloc(size_t size)
{
    allocations += counting;
    return __libc_malloc(size);
}
#endif

static void *outlive(void *unused)
{
    counting = 1;
    mark();
    counting = 0;
    pthread_barrier_wait(&turn);
    pthread_barrier_wait(&turn);
    return NULL;
}

static int count_shared_mappings(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    int count = 0;
    for (char line[512]; fgets(line, sizeof line, maps);)
        count += strstr(line, "/tracebus.") != NULL;
    fclose(maps);
    return count;
}

int main(int argc, char **argv)
{
    pthread_barrier_init(&turn, NULL, 2);
    for (int i = 1; i < argc; i++) {
        unlink("plugin.so");
        void *plugin = symlink(argv[i], "plugin.so") == 0 ? dlopen("./plugin.so", RTLD_NOW) : NULL;
        if (!plugin) {
            fprintf(stderr, "%s\n", dlerror());
            return 1;
        }
        printf("%d ", ((int (*)(void))dlsym(plugin, "plugin_run"))());
        mark = (void (*)(void))dlsym(plugin, "plugin_mark");
        pthread_t thread;
        pthread_create(&thread, NULL, outlive, NULL);
        pthread_barrier_wait(&turn);
        dlclose(plugin);
        pthread_barrier_wait(&turn);
        pthread_join(thread, NULL);
    }
    printf("\n%d\n%d\n", count_shared_mappings(), allocations);
    return 0;
}
