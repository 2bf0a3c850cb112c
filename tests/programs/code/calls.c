/*
 * Control flow that function tracing must follow. It knows nothing of tracebus: test_functions.py
 */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __clang__
#define TRACED __attribute__((noinline, used)) static
#define UNTRACED __attribute__((no_instrument_function, xray_never_instrument)) static
#define WITH_ARGUMENT __attribute__((xray_always_instrument, xray_log_args(1)))
#else
#define TRACED __attribute__((noipa)) static
#define UNTRACED __attribute__((no_instrument_function)) static
#define WITH_ARGUMENT
#endif

static volatile int sink;
static volatile sig_atomic_t signals;
static sigjmp_buf target;
static char **operands;

TRACED void leaf(void)
{
    sink++;
}

TRACED void recurse(int depth)
{
    if (depth > 1)
        recurse(depth - 1);
    sink++;
}

TRACED void recursion(void)
{
    recurse(3);
    leaf();
}

TRACED void abyss(void)
{
    recurse(40000);
    leaf();
}

static inline __attribute__((always_inline)) void inlined(void)
{
    leaf();
}

TRACED void inlining(void)
{
    inlined();
    inlined();
}

TRACED void jump(void)
{
    siglongjmp(target, 1);
}

TRACED void skipped(void)
{
    jump();
    sink++;
}

/* Its stack pointer is below those of the skipped calls, as if it were their callee. */
TRACED void roomy(void)
{
    volatile char room[2000];
    room[0] = 1;
    sink += room[0];
}

TRACED void jumping(void)
{
    for (volatile int round = 0; round < 2; round++)
        if (!sigsetjmp(target, 0))
            skipped();
    roomy();
}

TRACED void exiting(void)
{
    if (!sigsetjmp(target, 0))
        skipped();
    exit(0);
}

TRACED void growing(int size)
{
    *(volatile char *)__builtin_alloca(size) = 1;
    inlined();
}

TRACED void realigned(int size)
{
    _Alignas(256) volatile char aligned[256];
    aligned[0] = 1;
    *(volatile char *)__builtin_alloca(size) = aligned[0];
    inlined();
}

TRACED void odd_frames(void)
{
    growing(10000 + sink);
    realigned(10000 + sink);
    roomy();
}

TRACED void catch_at(int depth)
{
    if (depth == 3 && sigsetjmp(target, 0))
        return;
    if (depth == 1)
        jump();
    else
        catch_at(depth - 1);
    leaf();
}

TRACED void jumping_in_recursion(void)
{
    catch_at(4);
    sink++;
}

TRACED void handler(int number)
{
    leaf();
    signals++;
}

TRACED void interrupted(void)
{
    raise(SIGUSR1);
    leaf();
    sink++;
}

/* The alternate stack lies above the interrupted call, so that call looks as if it were over. */
TRACED void signalling(void)
{
    char above[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = above, .ss_size = sizeof above}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler}, NULL);
    interrupted();
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
    interrupted();
    sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
}

UNTRACED void set_timer(void (*action)(int), int microseconds)
{
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = action}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, microseconds}, {0, microseconds}}, NULL);
}

TRACED void storm(void)
{
    long rounds = 0;
    set_timer(handler, 50);
    for (errno = EDOM; signals < 100 && errno == EDOM; rounds++)
        recurse(2);
    set_timer(SIG_IGN, 0);
    printf("%ld %d\n", rounds, signals);
}

/* ASan must hear of a jump over its frames. NOLINTNEXTLINE(bugprone-reserved-identifier) */
void __asan_handle_no_return(void) __attribute__((weak));

TRACED void time_out(int number)
{
    if (__asan_handle_no_return)
        __asan_handle_no_return(); /* NOLINT(bugprone-signal-handler,cert-sig30-c) */
    siglongjmp(target, 1);
}

TRACED void timeouts(void)
{
    for (volatile int round = 0; round < 30; round++) {
        if (!sigsetjmp(target, 1)) {
            signal(SIGALRM, time_out);
            ualarm(50, 0);
            for (;;)
                recurse(2);
        }
    }
    roomy();
}

UNTRACED __attribute__((noinline)) void raise_from_far_below(void)
{
    volatile char room[8192];
    room[0] = 0;
    raise(SIGALRM + room[0]);
    sink += room[0];
}

/* The second handler comes before any traced call has shown that the first is over. */
TRACED void two_timeouts(void)
{
    signal(SIGALRM, time_out);
    for (volatile int round = 0; round < 2; round++)
        if (!sigsetjmp(target, 1))
            raise_from_far_below();
    roomy();
}

TRACED void nap(void)
{
    usleep(30000);
    sink++;
}

UNTRACED void move_to_cpu(const cpu_set_t *allowed, int nth)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, allowed) && nth-- == 0)
            CPU_SET(cpu, &one);
    sched_setaffinity(0, sizeof one, &one);
}

TRACED void migrate(const cpu_set_t *allowed)
{
    move_to_cpu(allowed, 1);
    usleep(30000);
}

TRACED void durations(void)
{
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    move_to_cpu(&allowed, 0);
    for (int i = 0; i < 1000; i++)
        leaf();
    nap();
    migrate(&allowed);
    sink++;
}

TRACED void *thread_main(void *unused)
{
    leaf();
    pthread_exit(NULL);
}

TRACED void offspring(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, thread_main, NULL);
    pthread_join(thread, NULL);
    if (fork() == 0) {
        recurse(1);
        exit(0);
    }
    wait(NULL);
}

UNTRACED void *recurse_with_no_room(void *unused)
{
    char pages[64] = "";
    FILE *file = fopen("/proc/self/statm", "r");
    if (!file || !fgets(pages, sizeof pages, file))
        abort();
    fclose(file);
    struct rlimit before, tight;
    getrlimit(RLIMIT_AS, &before);
    tight = before;
    tight.rlim_cur = strtoul(pages, NULL, 10) * (size_t)getpagesize() + (1 << 20);
    setrlimit(RLIMIT_AS, &tight);
    recurse(300);
    setrlimit(RLIMIT_AS, &before);
    return NULL;
}

TRACED void cramped(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, recurse_with_no_room, NULL);
    pthread_join(thread, NULL);
}

WITH_ARGUMENT TRACED void with_argument(long value)
{
    sink += (int)value;
}

TRACED void tail_caller(long value)
{
    with_argument(value + 1);
}

TRACED void tail_calls(void)
{
    tail_caller(sink + 41);
    sink++;
}

#ifdef __AVX__
typedef double wide __attribute__((vector_size(32)));

TRACED wide twice(wide value)
{
    return value + value;
}

/* A thread's first event is set-up, which calls libc. */
UNTRACED void *double_vectors(void *unused)
{
    for (int i = 0; i < 10000; i++) {
        double x = sink;
        wide result = twice((wide){x, x + 1, x + 2, x + 3});
        if (result[2] != 2 * x + 4 || result[3] != 2 * x + 6)
            abort();
    }
    return NULL;
}

TRACED void vectors(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, double_vectors, NULL);
    pthread_join(thread, NULL);
}
#endif

/* For each line of input, calls leaf() and prints its first byte, which XRay patches. */
TRACED void interactive(void)
{
    for (char line[8]; fgets(line, sizeof line, stdin); fflush(stdout)) {
        leaf();
        printf("%d\n", *(const volatile unsigned char *)leaf);
    }
}

/* Loads each plugin in turn, ROUNDS times over, and prints where the last round had them. */
TRACED void plugins(void)
{
    for (long rounds = strtol(operands[0], NULL, 10); rounds > 0; rounds--) {
        for (char **path = operands + 1; *path; path++) {
            void *plugin = dlopen(*path, RTLD_NOW);
            void (*entry)(void) = (void (*)(void))dlsym(plugin, "entry");
            entry();
            if (rounds == 1)
                printf("%p\n", (void *)entry);
            dlclose(plugin);
        }
    }
}

#define CASE(name) {#name, name},

static const struct {
    const char *name;
    void (*run)(void);
} cases[] = {
    /* clang-format off */
    CASE(recursion) CASE(abyss) CASE(inlining) CASE(jumping) CASE(jumping_in_recursion)
    CASE(signalling) CASE(storm) CASE(timeouts) CASE(durations) CASE(offspring) CASE(tail_calls)
    CASE(interactive) CASE(plugins) CASE(exiting) CASE(odd_frames) CASE(two_timeouts)
    CASE(cramped)
#ifdef __AVX__
    CASE(vectors)
#endif
    /* clang-format on */
};

int main(int argc, char **argv)
{
    operands = argv + 2;
    for (size_t i = 0; argc > 1 && i < sizeof cases / sizeof *cases; i++) {
        if (strcmp(argv[1], cases[i].name) == 0) {
            cases[i].run();
            return 0;
        }
    }
    return 2;
}
