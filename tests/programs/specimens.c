/* Events for the tests of dump and record: specimens kinds | hostile | threads | count N | echo */
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tracebus/bus.h>

static void emit_kinds(void)
{
    TBUS_MARK("net.retry", TBUS_U64("attempt", 2), TBUS_STR("peer", "db1"));
    uint64_t start = tbus_now();
    TBUS_BEGIN("parse");
    TBUS_END("parse", TBUS_F64("ratio", 0.25));
    TBUS_SPAN("gc", start, tbus_now(), TBUS_BOOL("full", 1));
    TBUS_COUNTER("depth", -3);
    TBUS_COUNTER("load", -INFINITY);
    TBUS_ASYNC_BEGIN("io", 7);
    TBUS_ASYNC_END("io", 7);
    TBUS_FLOW_BEGIN("request", UINT64_MAX - 1);
    TBUS_FLOW_STEP("request", UINT64_MAX - 1);
    TBUS_FLOW_END("request", UINT64_MAX - 1);
}

static void emit_hostile(void)
{
    char bytes[256], euros[3 * TBUS_MAX_EVENT_SIZE + 1] = "";
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (char)(i + 1);
    for (size_t i = 0; i < sizeof euros - 1; i++)
        euros[i] = "\xe2\x82\xac"[i % 3];

    tbus_thread_open("@\033[31m,\"");
    TBUS_MARK("bytes", TBUS_STR("text", bytes), TBUS_BYTES("raw", bytes, sizeof bytes));
    /* The limit falls at each place within a character. */
    for (size_t shift = 0; shift < 3; shift++)
        TBUS_MARK("long", TBUS_STRN("shift", "xx", shift), TBUS_STR("text", euros));
    TBUS_MARK("extremes", TBUS_I64("least", INT64_MIN), TBUS_U64("most", UINT64_MAX),
              TBUS_F64("nan", NAN), TBUS_F64("up", INFINITY), TBUS_F64("down", -INFINITY),
              TBUS_PTR("pointer", (void *)0xbeef), TBUS_STR("absent", NULL), TBUS_STR("empty", ""));
    TBUS_MARK("=cmd|\033]0;x\a\n\xc2\x9b\xe2\x80\xae\xe2\x80\xac\xff", TBUS_U64("\"\033\\", 1));
}

static void *work(void *name)
{
    tbus_thread_open(name);
    TBUS_MARK("work", TBUS_STR("as", name));
    return NULL;
}

static void emit_from_threads(void)
{
    char *names[] = {"first", "second", "\xe6\x97\xa5\xe6\x9c\xac"};
    for (size_t i = 0; i < 3; i++) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, work, names[i]) != 0)
            abort();
        pthread_join(thread, NULL);
    }
}

/* Emits each line of stdin, and then prints it. */
static void echo(void)
{
    for (char line[256]; fgets(line, sizeof line, stdin);) {
        TBUS_MARK("line", TBUS_STRN("text", line, strcspn(line, "\n")));
        fputs(line, stdout);
        fflush(stdout);
    }
}

int main(int argc, char **argv)
{
    if (argc < 2 || tbus_open(NULL) < 0)
        return 1;
    if (strcmp(argv[1], "kinds") == 0)
        emit_kinds();
    if (strcmp(argv[1], "hostile") == 0)
        emit_hostile();
    if (strcmp(argv[1], "threads") == 0)
        emit_from_threads();
    if (strcmp(argv[1], "echo") == 0)
        echo();
    for (long i = 0, count = argc > 2 ? strtol(argv[2], NULL, 10) : 0; i < count; i++)
        TBUS_MARK("tick", TBUS_I64("i", i));
    return 0;
}
