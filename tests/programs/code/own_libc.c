/* A program that replaces functions of libc with traced ones: test_function_safety.py */
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved */
static long kernel(long number, long a, long b, long c, long d, long e, long f)
{
    return syscall(number, a, b, c, d, e, f);
}

size_t strnlen(const char *text, size_t most)
{
    size_t size = 0;
    while (size < most && ((const volatile char *)text)[size])
        size++;
    return size;
}

size_t strlen(const char *text)
{
    return strnlen(text, (size_t)-1 / 2);
}

void *mempcpy(void *to, const void *from, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((volatile char *)to)[i] = ((const char *)from)[i];
    return (char *)to + size;
}

void *memcpy(void *to, const void *from, size_t size)
{
    return (char *)mempcpy(to, from, size) - size;
}

void *memset(void *to, int byte, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((volatile char *)to)[i] = (char)byte;
    return to;
}

int memcmp(const void *first, const void *second, size_t size)
{
    const volatile unsigned char *a = first, *b = second;
    for (size_t i = 0; i < size; i++)
        if (a[i] != b[i])
            return a[i] - b[i];
    return 0;
}

char *strchr(const char *text, int wanted)
{
    while (*text && *text != (char)wanted)
        text++;
    return *text == (char)wanted ? (char *)text : NULL;
}

void *mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
    return (void *)kernel(SYS_mmap, (long)address, (long)size, protection, flags, fd, offset);
}

int madvise(void *address, size_t size, int advice)
{
    return (int)kernel(SYS_madvise, (long)address, (long)size, advice, 0, 0, 0);
}

int sched_getcpu(void)
{
    unsigned cpu = 0;
    kernel(SYS_getcpu, (long)&cpu, 0, 0, 0, 0, 0);
    return (int)cpu;
}

int clock_gettime(clockid_t clock, struct timespec *now)
{
    return (int)kernel(SYS_clock_gettime, clock, (long)now, 0, 0, 0, 0);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static void *work(void *text)
{
    usleep(2000);
    return strlen(text) == 4 ? NULL : text;
}

int main(void)
{
    pthread_t thread;
    void *failed;
    int status;
    pthread_create(&thread, NULL, work, "four");
    pthread_join(thread, &failed);
    if (fork() == 0)
        _exit(work("four") != NULL);
    wait(&status);
    return failed || status;
}
