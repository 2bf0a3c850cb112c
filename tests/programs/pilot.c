/* Obeys lines of "COMMAND [ARGUMENT]", and answers each with the number of events so far. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <tracebus/bus.h>
#include <unistd.h>

enum {
    MAX_RACERS = 8
};

static unsigned long ticks;
static pthread_t racers[MAX_RACERS];
static size_t racer_count;
static atomic_bool racing;
static atomic_ulong raced, trigger_every;

/* Every field follows from n, and the sizes vary, so that a torn event shows. */
static void tick(unsigned long n)
{
    char text[80];
    if (n % 5 == 0) {
        memset(text, (int)('a' + n % 26), sizeof text);
        TBUS_MARK("tick", TBUS_U64("n", n), TBUS_U64("twin", ~n), TBUS_STRN("text", text, n % 79));
    } else {
        TBUS_MARK("tick", TBUS_U64("n", n), TBUS_U64("twin", ~n));
    }
}

static void emit_ticks(unsigned long count)
{
    while (count-- > 0)
        tick(ticks++);
}

static void emit_triggers(unsigned long count)
{
    while (count-- > 0)
        TBUS_TRIGGER("alarm", TBUS_U64("n", ticks++));
}

static void *race(void *unused)
{
    unsigned long n = 0, every = atomic_load(&trigger_every);
    for (; atomic_load_explicit(&racing, memory_order_relaxed); n++) {
        if (every && n % every == every - 1)
            TBUS_TRIGGER("alarm", TBUS_U64("n", n));
        else
            tick(n);
    }
    atomic_fetch_add(&raced, n);
    return NULL;
}

/* Adds a thread that emits at full speed, and triggers once in that many events. */
static void start_racer(unsigned long every)
{
    atomic_store(&racing, true);
    atomic_store(&trigger_every, every);
    if (racer_count == MAX_RACERS || pthread_create(&racers[racer_count++], NULL, race, NULL) != 0)
        abort();
}

static void stop_racers(unsigned long unused)
{
    atomic_store(&racing, false);
    while (racer_count > 0)
        pthread_join(racers[--racer_count], NULL);
}

/* No daemon could poll often enough to see the lead-up before the ring laps it. */
static void trigger_in_a_rush(unsigned long count)
{
    emit_ticks(count);
    emit_triggers(1);
    emit_ticks(count);
}

static void query(unsigned long microseconds)
{
    TBUS_SCOPE("db.query");
    if (microseconds)
        usleep((useconds_t)microseconds);
}

static void serve(void);

static void serve_in_scope(unsigned long unused)
{
    TBUS_SCOPE("outer");
    serve();
}

static void serve_in_child(unsigned long unused)
{
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        ticks = 0;
        tbus_thread_open("child");
        serve();
        _exit(0);
    }
    waitpid(child, NULL, 0);
}

static void run_helpers(unsigned long count)
{
    while (count-- > 0) {
        if (fork() == 0) {
            TBUS_MARK("helper");
            _exit(0);
        }
        wait(NULL);
    }
}

static void die_of(unsigned long number)
{
    raise((int)number);
}

static void exit_at_once(unsigned long status)
{
    _exit((int)status);
}

static void become_cat(unsigned long unused)
{
    execlp("cat", "cat", NULL);
}

static const struct command {
    const char *name;
    void (*run)(unsigned long argument);
} commands[] = {
    {"tick", emit_ticks},
    {"trigger", emit_triggers},
    {"rush", trigger_in_a_rush},
    {"race", start_racer},
    {"halt", stop_racers},
    {"query", query},
    {"scope", serve_in_scope},
    {"fork", serve_in_child},
    {"helpers", run_helpers},
    {"raise", die_of},
    {"_exit", exit_at_once},
    {"exec", become_cat},
    {NULL},
};

/* Answers once on entry. "leave" returns, and any other word is the name of a mark to emit. */
static void serve(void)
{
    char line[256];
    while (printf("%lu\n", ticks + atomic_load(&raced)) > 0 && fflush(stdout) == 0 &&
           fgets(line, sizeof line, stdin) && strcmp(line, "leave\n") != 0) {
        char *argument = line + strcspn(line, " \n");
        unsigned long number = strtoul(argument, NULL, 10);
        *argument = '\0';
        const struct command *command = commands;
        while (command->name && strcmp(command->name, line) != 0)
            command++;
        if (command->name)
            command->run(number);
        else
            tbus_emit(tbus_site_new(TBUS_KIND_MARK, line, NULL, 0), NULL);
    }
}

int main(int argc, char **argv)
{
    if (tbus_open(&(struct tbus_options){sizeof(struct tbus_options), .name = argv[1]}) != 0)
        return 1;
    serve();
    stop_racers(0);
    return 0;
}
