/* Emits what is hard for a viewer to show: exhibits gallery | twin | flood | bulk N | shifts */
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <tracebus/bus.h>
#include <unistd.h>

enum {
    DEPTH = 600,
    REQUESTS = 3,
};

/* A reading of the clock that is well after the one before, and well before the next. */
static uint64_t later(void)
{
    uint64_t gap = tbus_ticks(2000), moment = tbus_now() + gap;
    while (tbus_now() < moment + gap)
        continue;
    return moment;
}

static void show_fields(void)
{
    static char long_text[2 * TBUS_MAX_EVENT_SIZE];
    memset(long_text, 'x', sizeof long_text - 1);
    TBUS_MARK("fields", TBUS_I64("least", INT64_MIN), TBUS_U64("most", UINT64_MAX),
              TBUS_F64("ratio", 0.25), TBUS_BOOL("flag", 1), TBUS_PTR("address", (void *)0xbeef),
              TBUS_STR("text", "a \"é\"\\\n"), TBUS_BYTES("bytes", "\x00\xff", 2));
    TBUS_MARK("long", TBUS_STR("text", long_text));
    TBUS_MARK("odd; \"\\\x1b\xff", TBUS_STRN("struct", "\xff\0z", 3), TBUS_STR("absent", NULL),
              TBUS_F64("a.b", NAN), TBUS_F64("a b", -INFINITY), TBUS_BYTES("", NULL, 0));
    TBUS_BEGIN("both", TBUS_U64("size", 1));
    TBUS_END("both", TBUS_U64("size", 2), TBUS_U64("status", 3));
    for (int level = -1; level <= 1; level++)
        TBUS_COUNTER("level", level);
    TBUS_COUNTER("load", 1.5);
    TBUS_COUNTER("huge", UINT64_MAX);
}

static void descend(int level)
{
    TBUS_SCOPE("deep", TBUS_I64("level", level));
    if (level + 1 < DEPTH)
        descend(level + 1);
    else
        TBUS_MARK("bottom");
}

static void show_backdated(void)
{
    uint64_t outside = later();
    TBUS_SCOPE("host");
    uint64_t a = later(), b = later(), c = later(), d = later();
    TBUS_SPAN("past.child", b, c);
    TBUS_SPAN("past.parent", a, d);
    TBUS_SPAN("past.same_start", a, later());
    TBUS_SPAN("past.crossing", c, later());
    TBUS_SPAN("past.crossing", b, later());
    TBUS_SPAN("past.before_host", outside, later());
    uint64_t moment = later();
    TBUS_SPAN("past.empty", moment, moment);
}

static void show_broken(void)
{
    TBUS_SCOPE("sound");
    TBUS_END("headless");
    TBUS_BEGIN("endless");
}

static void *finish_reads(void *unused)
{
    tbus_thread_open("finisher");
    for (int id = 0; id < REQUESTS; id++)
        TBUS_ASYNC_END("read", id);
    return NULL;
}

static void show_async(void)
{
    for (int round = 0; round < 2; round++) {
        for (int id = 0; id < REQUESTS; id++)
            TBUS_ASYNC_BEGIN("read", id);
        pthread_t thread;
        pthread_create(&thread, NULL, finish_reads, NULL);
        pthread_join(thread, NULL);
    }
}

/* One id serves every request, and only the middle of each is inside a span. */
static void show_flows(void)
{
    for (int round = 0; round < REQUESTS; round++) {
        TBUS_FLOW_BEGIN("request", 7, TBUS_I64("hop", 10 * round));
        pid_t child = fork();
        if (child == 0) {
            TBUS_BEGIN("serve");
            TBUS_FLOW_STEP("request", 7, TBUS_I64("hop", 10 * round + 1));
            TBUS_END("serve");
            _exit(0);
        }
        waitpid(child, NULL, 0);
        TBUS_FLOW_END("request", 7, TBUS_I64("hop", 10 * round + 2));
    }
    TBUS_FLOW_END("unbegun", 8);
}

static void show_window(void)
{
    TBUS_SCOPE("outer");
    TBUS_ASYNC_BEGIN("transfer", 1);
    TBUS_BEGIN("early");
    later();
    TBUS_MARK("window.from");
    TBUS_END("early");
    TBUS_BEGIN("late");
    TBUS_MARK("window.to");
    later();
    TBUS_END("late");
    TBUS_ASYNC_END("transfer", 1);
}

static void gallery(void)
{
    show_fields();
    descend(0);
    show_backdated();
    show_broken();
    show_async();
    show_flows();
    show_window();
    for (int i = 0; i < 100; i++) {
        TBUS_SCOPE("brief"); /* as short as the clock allows, often zero */
    }
}

/* Overflows its ring, and carries on once a line on stdin says that there is room again. */
static void flood(void)
{
    TBUS_SCOPE("flood");
    for (int i = 0; i < 10000; i++)
        TBUS_MARK("drop");
    puts("full");
    fflush(stdout);
    getchar();
    TBUS_MARK("recovered");
}

static void bulk(long count)
{
    char text[TBUS_MAX_EVENT_SIZE / 2];
    memset(text, '\a', sizeof text);
    while (count-- > 0)
        TBUS_MARK("bulk", TBUS_STRN("text", text, sizeof text));
}

static long preemptions(void)
{
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nivcsw;
}

static void *compete(void *name)
{
    tbus_thread_open(name);
    for (int i = 0; i < 30; i++) {
        TBUS_SCOPE("nap");
        usleep(2000);
    }
    TBUS_SCOPE("spin");
    for (long before = preemptions(); preemptions() == before;)
        continue;
    return NULL;
}

/* Two threads sleep, then spin until they are preempted by a third, all on one CPU. */
static void shifts(void)
{
    cpu_set_t cpu;
    CPU_ZERO(&cpu);
    CPU_SET(sched_getcpu(), &cpu);
    sched_setaffinity(0, sizeof cpu, &cpu);
    pthread_t threads[2];
    pthread_create(&threads[0], NULL, compete, "first");
    pthread_create(&threads[1], NULL, compete, "second");
    for (int i = 0; i < 2; i++)
        while (pthread_tryjoin_np(threads[i], NULL) != 0)
            continue;
}

int main(int argc, char **argv)
{
    if (argc < 2 || tbus_open(&(struct tbus_options){sizeof(struct tbus_options), .name = argv[1]}))
        return 1;
    tbus_thread_open("main");
    if (strcmp(argv[1], "gallery") == 0)
        gallery();
    else if (strcmp(argv[1], "flood") == 0)
        flood();
    else if (strcmp(argv[1], "bulk") == 0 && argc > 2)
        bulk(strtol(argv[2], NULL, 10));
    else if (strcmp(argv[1], "shifts") == 0)
        shifts();
    else
        TBUS_MARK("twin");
    return 0;
}
