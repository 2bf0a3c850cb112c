/* Uses libbus as its manual describes: api CASE [ARGUMENT...]. It is compiled as C++ too. */
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tracebus/bus.h>

static void every_kind(void)
{
    tbus_thread_open("main thread");
    TBUS_MARK("bare");
    TBUS_MARK("numbers", TBUS_I64("low", INT64_MIN), TBUS_U64("high", UINT64_MAX),
              TBUS_F64("ratio", 0.1), TBUS_F64("nan", NAN), TBUS_BOOL("yes", 7), TBUS_BOOL("no", 0),
              TBUS_PTR("nowhere", NULL));
    TBUS_MARK("texts", TBUS_STR("peer", "h\xc3\xa9llo"), TBUS_STR("empty", ""),
              TBUS_U64("between", 5), TBUS_STRN("part", "abcdef", 3),
              TBUS_BYTES("raw", "\0\xff", 2));
    {
        TBUS_SCOPE("outer", TBUS_I64("shard", -2));
        TBUS_SCOPE("inner");
    }
    TBUS_BEGIN("parse");
    TBUS_END("parse", TBUS_F64("ratio", 0.5));
    uint64_t end = tbus_now();
    TBUS_SPAN("gc", end - tbus_ticks(2000000), end, TBUS_U64("copied", 9));
    TBUS_SPAN("backwards", end + 5, end);
    TBUS_COUNTER("signed", -3);
    TBUS_COUNTER("unsigned", UINT64_MAX);
    TBUS_COUNTER("floating", 2.5F, TBUS_STR("unit", "ms"));
    TBUS_ASYNC_BEGIN("io", 7);
    TBUS_ASYNC_END("io", 7, TBUS_BOOL("ok", 1));
    TBUS_FLOW_BEGIN("request", 42);
    TBUS_FLOW_STEP("request", 42);
    TBUS_FLOW_END("request", 42);
    TBUS_TRIGGER("deadline.missed");
}

#define FOUR(prefix, base)                                        \
    TBUS_U64(prefix "0", base), TBUS_U64(prefix "1", (base) + 1), \
        TBUS_U64(prefix "2", (base) + 2), TBUS_U64(prefix "3", (base) + 3)
#define THIRTY_TWO                                                                         \
    FOUR("a", 0), FOUR("b", 4), FOUR("c", 8), FOUR("d", 12), FOUR("e", 16), FOUR("f", 20), \
        FOUR("g", 24), FOUR("h", 28)

static void limits(void)
{
    static char text[3 * 2000 + 1];
    for (size_t i = 0; i + 1 < sizeof text; i++)
        text[i] = "\xe2\x82\xac"[i % 3];
    TBUS_MARK("long", TBUS_STR("text", text), TBUS_STR("after", "kept"));
    TBUS_MARK("wide", THIRTY_TWO);
    TBUS_SPAN("wide.span", tbus_now(), tbus_now(), THIRTY_TWO);
    TBUS_MARK("null", TBUS_STR("text", NULL));
}

static void run_time_names(unsigned long count)
{
    const struct tbus_field fields[] = {{"n", TBUS_TYPE_U64}, {"text", TBUS_TYPE_STR}};
    for (unsigned long i = 0; i < count; i++) {
        char name[32];
        snprintf(name, sizeof name, "made.%lu", i);
        struct tbus_site *site = tbus_site_new(TBUS_KIND_BEGIN, name, fields, 2);
        if (site != tbus_site_new(TBUS_KIND_BEGIN, name, fields, 2))
            puts("not interned");
        const struct tbus_value values[] = {{i, 0}, {(uintptr_t)name, TBUS_UNTIL_NUL}};
        tbus_scope_end(site, tbus_emit(site, values));
    }
    if (!tbus_site_new(TBUS_KIND_COUNTER, "no.value", NULL, 0))
        puts(strerror(errno));
}

static int evaluated(const char *name)
{
    return puts(name);
}

static void filtered(void)
{
    TBUS_MARK("db.query", TBUS_I64("n", evaluated("db.query")));
    TBUS_MARK("db.lock.wait", TBUS_I64("n", evaluated("db.lock.wait")));
    TBUS_COUNTER("net.depth", evaluated("net.depth"));
    TBUS_SCOPE("net.send", TBUS_I64("n", evaluated("net.send")));
}

static void mark_phase(int phase)
{
    TBUS_MARK("phase", TBUS_I64("n", phase));
}

static void reopening(const char *other_bus)
{
    static struct tbus_options other;
    mark_phase(0);
    tbus_open(NULL);
    mark_phase(1);
    tbus_open(NULL);
    tbus_close();
    mark_phase(2);
    tbus_close();
    mark_phase(3);
    tbus_open(NULL);
    mark_phase(4);
    tbus_close();
    other.size = sizeof other;
    other.bus = other_bus;
    tbus_open(&other);
    mark_phase(5);
}

static void with_options(void)
{
    static struct {
        struct tbus_options options;
        long from_a_later_release;
    } newer;
    printf("%d\n", tbus_open(&newer.options));
    newer.options.size = sizeof newer;
    newer.from_a_later_release = 1;
    printf("%d\n", tbus_open(&newer.options));
    newer.from_a_later_release = 0;
    newer.options.name = "renamed";
    newer.options.enable = "net.*";
    printf("%d\n", tbus_open(&newer.options));
    filtered();
}

static void counting(unsigned long count)
{
    for (unsigned long i = 0; i < count; i++) {
        errno = EDOM;
        if (i % 7 == 0)
            TBUS_MARK("count", TBUS_U64("n", i),
                      TBUS_STRN("pad", "0123456789012345678901234567890123456789", i % 40));
        else
            TBUS_MARK("count", TBUS_U64("n", i));
        if (errno != EDOM)
            exit(3);
    }
}

/* Emits as many events as each line of input says, and answers when it has. */
static void on_demand(void)
{
    unsigned long next = 0;
    for (char line[32]; fgets(line, sizeof line, stdin);) {
        for (unsigned long left = strtoul(line, NULL, 10); left > 0; left--)
            TBUS_MARK("count", TBUS_U64("n", next++));
        printf("%lu\n", next);
        fflush(stdout);
    }
}

int main(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "", *argument = argc > 2 ? argv[2] : "0";
    if (strcmp(name, "reopening") == 0) {
        reopening(argument);
        return 0;
    }
    if (strcmp(name, "options") == 0) {
        with_options();
        return 0;
    }
    int error = tbus_open(NULL);
    if (error)
        puts(strerror(-error));
    if (strcmp(name, "kinds") == 0)
        every_kind();
    else if (strcmp(name, "limits") == 0)
        limits();
    else if (strcmp(name, "names") == 0)
        run_time_names(strtoul(argument, NULL, 10));
    else if (strcmp(name, "filtered") == 0)
        filtered();
    else if (strcmp(name, "count") == 0)
        counting(strtoul(argument, NULL, 10));
    else if (strcmp(name, "on-demand") == 0)
        on_demand();
    else
        return 2;
    return 0;
}
