/* Stacks of many shapes, and generated code: test_stacks.py */
#include <alloca.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <tracebus/bus.h>
#include <ucontext.h>
#include <unistd.h>

#ifdef __clang__
#define FRAME __attribute__((noinline, used)) static
#else
#define FRAME __attribute__((noipa)) static
#endif

#define CHECK(condition) ((condition) ? (void)0 : abort())

static volatile int sink; /* changed after each call, so that none is a tail call */

static inline __attribute__((always_inline)) void inlined(void)
{
    TBUS_STACK("here", TBUS_U64("answer", 42), TBUS_STR("note", "text")); /* line: inlined */
}

FRAME void innermost(void)
{
    inlined(); /* line: innermost */
    sink++;
}

FRAME int compare(const void *a, const void *b)
{
    innermost(); /* line: compare */
    return sink;
}

FRAME void through_libc(void)
{
    int pair[] = {2, 1};
    qsort(pair, 2, sizeof *pair, compare);
    sink++;
}

FRAME void realigned(size_t size)
{
    _Alignas(64) volatile char aligned[64];
    volatile char *room = alloca(size);
    aligned[0] = room[0] = 1;
    innermost();
    sink += aligned[0];
}

FRAME void odd_frames(void)
{
    volatile char huge[1 << 20];
    huge[0] = 1;
    realigned(100000 + (size_t)sink);
    sink += huge[0];
}

FRAME void recurse(int depth)
{
    if (depth > 0)
        recurse(depth - 1);
    else
        TBUS_STACK("deep");
    sink++;
}

FRAME void depths(void)
{
    recurse(200);
    recurse(1000);
    sink++;
}

FRAME void handler(int number)
{
    innermost();
    sink++;
}

FRAME void in_handler(void)
{
    static char alternate[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = sizeof alternate}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
    raise(SIGUSR1);
    sink++;
}

enum {
    COROUTINE_STACK = 32 << 10
};

static ucontext_t home, away;
static char *coroutine_stacks;

static void make_coroutine(ucontext_t *context, void (*run)(void), char *stack)
{
    getcontext(context);
    context->uc_stack = (stack_t){.ss_sp = stack, .ss_size = COROUTINE_STACK};
    context->uc_link = &home;
    makecontext(context, run, 0);
}

/* Its frame pointer, which the new coroutine inherits, is about to dangle. */
static void make_neighbour(void)
{
    make_coroutine(&away, innermost, coroutine_stacks);
    sink += __builtin_frame_address(0) != NULL;
    CHECK(swapcontext(&(ucontext_t){0}, &home) == 0);
}

FRAME void in_coroutine(void)
{
    ucontext_t maker;
    coroutine_stacks = mmap(NULL, 2 * (size_t)COROUTINE_STACK, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    make_coroutine(&maker, make_neighbour, coroutine_stacks + COROUTINE_STACK);
    swapcontext(&home, &maker);
    CHECK(mprotect(coroutine_stacks + COROUTINE_STACK, COROUTINE_STACK, PROT_NONE) == 0);
    swapcontext(&home, &away);
}

/* Any system call is fatal, but for the end and for a clock that has no vDSO. */
FRAME void without_system_calls(void)
{
    struct sock_filter only_exit[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clock_gettime, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){5, only_exit}) == 0);
    through_libc();
    _exit(0);
}

static _Atomic int worker_tid;
static _Atomic long spins;
static _Atomic bool released;

FRAME void stuck(void)
{
    worker_tid = gettid();
    while (!released)
        spins++;
}

FRAME void *worker(void *unused)
{
    stuck();
    sink++;
    return NULL;
}

FRAME void watchdog(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, worker, NULL);
    while (!spins)
        sched_yield();
    signal(SIGUSR2, SIG_IGN);
    CHECK(tbus_request_stack(worker_tid, SIGUSR2) == -EBUSY);
    CHECK(tbus_request_stack(worker_tid, SIGKILL) == -EINVAL);
    CHECK(tbus_request_stack(getppid(), SIGRTMIN) == -ESRCH);
    CHECK(tbus_request_stack(worker_tid, SIGRTMIN) == 0);
    /* The worker cannot spin on far without taking the signal. */
    for (long before = spins; spins - before < 1000000;)
        sched_yield();
    released = true;
    pthread_join(thread, NULL);
}

/* Makes a frame and calls its first argument. */
#if defined(__x86_64__)
static const uint8_t caller_code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
#else
static const uint32_t caller_code[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
#endif

FRAME void run_generated(void *code)
{
    static const struct tbus_field field = {"function", TBUS_TYPE_FUNCTION};
    tbus_emit_pair(tbus_site_new(TBUS_KIND_BEGIN, "jit", &field, 1), tbus_function_id(code), 0);
    ((void (*)(void (*)(void)))code)(innermost);
    tbus_emit_pair(tbus_site_new(TBUS_KIND_END, "jit", &field, 1), tbus_function_id(code), 0);
}

FRAME void generated(void)
{
    char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code + 60, caller_code, sizeof caller_code);
    CHECK(mprotect(code, 4096, PROT_READ | PROT_EXEC) == 0);
    __builtin___clear_cache(code, code + 4096);
    CHECK(tbus_name_code(code, 0, "empty") == -EINVAL);

    run_generated(code + 60);
    CHECK(tbus_name_code(code + 60, sizeof caller_code, "first") == 0);
    run_generated(code + 60);
    CHECK(tbus_name_code(code, 4096, "second \"name\"") == 0);
    CHECK(tbus_name_code(code + 128, 64, "neighbour") == 0);
    run_generated(code + 60);
    if (fork() == 0) {
        run_generated(code + 60);
        _exit(0);
    }
    wait(NULL);
    CHECK(tbus_name_code(code, 4096, NULL) == 0);
    run_generated(code + 60);
    sink++;
}

#define CASE(name) {#name, name},

static const struct {
    const char *name;
    void (*run)(void);
} cases[] = {
    /* clang-format off */
    CASE(through_libc) CASE(odd_frames) CASE(depths) CASE(in_handler) CASE(in_coroutine)
    CASE(without_system_calls) CASE(watchdog) CASE(generated)
    /* clang-format on */
};

int main(int argc, char **argv)
{
    CHECK(tbus_open(NULL) == 0);
    for (size_t i = 0; argc > 1 && i < sizeof cases / sizeof *cases; i++) {
        if (strcmp(argv[1], cases[i].name) == 0) {
            cases[i].run();
            return 0;
        }
    }
    return 2;
}
