/* The program of docs/tutorial.md: a cache whose requests are sometimes slow. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <tracebus/bus.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static long table[1024];

/* Stands for a write to a slow disk or a remote store. */
__attribute__((noinline)) static void upload(const long *data)
{
    if (usleep(30000) != 0 || data[0] < 0)
        abort();
}

static void *janitor(void *unused)
{
    static long copy[1024];
    tbus_thread_open("janitor");
    while (usleep(50000) == 0) {
        pthread_mutex_lock(&lock);
        memcpy(copy, table, sizeof copy);
        upload(copy);
        pthread_mutex_unlock(&lock);
    }
    return NULL;
}

__attribute__((noinline)) static long cache_get(int key)
{
    pthread_mutex_lock(&lock);
    long value = table[key % 1024]++;
    pthread_mutex_unlock(&lock);
    return value;
}

int main(void)
{
    tbus_open(NULL);
    pthread_t thread;
    pthread_create(&thread, NULL, janitor, NULL);
    for (int key = 0; key < 500; key++) {
        usleep(1000);
        TBUS_SCOPE("request", TBUS_I64("key", key));
        cache_get(key);
    }
}
