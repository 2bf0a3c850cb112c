/*
 * tracebus collect: records a window through a `writerd --collect` of its own. Whichever of the two
 * is killed, the other puts the bus's settings back.
 */
#include <inttypes.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/message.h"
#include "libcontrol/admin.h"
#include "tools/commands.h"
#include "tools/live/live_bus.h"
#include "tools/moment.h"
#include "tools/record/child.h"
#include "tools/record/summary.h"

enum {
    SMALLEST_MAX_SIZE = 16 << 10
};

struct collect_settings {
    const char *dir, *enable, *bus;
    int64_t duration;
    uint64_t max_size;
};

static const struct usage usage = {
    .command = "tracebus collect",
    .synopsis = "-o DIR [--for DURATION] [OPTIONS]",
    .summary = "Records what running processes emit from now on, with or without a writerd, and\n"
               "takes nothing from one. Ctrl-C ends it early.",
    .example = "tracebus collect --for 5s --enable 'db.*' -o trace",
};

static void parse_max_size(const struct option_spec *spec, const char *text, void *target)
{
    option_size(spec, text, target);
    if (*(uint64_t *)target < SMALLEST_MAX_SIZE)
        option_refuse(spec, text, "give at least 16K");
}

#define AT(member) offsetof(struct collect_settings, member)

static const struct option_spec collect_options[] = {
    {"output", "DIR", "the folder for the segments", option_text, AT(dir), 'o'},
    {"for", "DURATION", "how long to record (until Ctrl-C)", option_period, AT(duration)},
    {"enable", "GLOBS", "turn these names on meanwhile; -GLOB turns off", option_globs, AT(enable)},
    {"max-size", "SIZE", "keep only the newest segments within this size", parse_max_size,
     AT(max_size)},
    {0},
};

static pid_t start_collector(const struct collect_settings *settings)
{
    struct command_line line = {0};
    command_line_add(&line, "--collect");
    command_line_add(&line, "--dir=%s", settings->dir);
    if (settings->bus)
        command_line_add(&line, "--bus=%s", settings->bus);
    if (settings->enable)
        command_line_add(&line, "--enable=%s", settings->enable);
    if (settings->max_size)
        command_line_add(&line, "--keep-size=%" PRIu64, settings->max_size);
    pid_t collector = start_writerd(&line);
    command_line_free(&line);
    return collector;
}

/* Merely opening the bus takes back what a killed collector left on it. */
static void check_bus(const char *bus, const char *globs)
{
    struct live_bus live;
    live_open(&live, bus, false);
    if (globs)
        live_warn_of_misses(&live, globs);
    live_close(&live);
}

/* It may have died with its filter set. A bus that cannot be opened has been reported already. */
static void undo_failed_start(const char *name)
{
    struct tbus_bus bus = {0};
    char *bad_name = admin_name_bus(&bus, name);
    int fd = bad_name ? -1 : tbus_bus_attach(&bus, TBUS_ATTACH_ADMIN);
    free(bad_name);
    if (fd < 0)
        return;
    admin_end_dead_overlay(&bus, fd);
    tbus_bus_detach(&bus);
    close(fd);
}

/* Returns when the time is up, a signal asks for that, or the collector has ended. */
static void wait_out(pid_t collector, int64_t duration, const sigset_t *awaited)
{
    int64_t start = tbus_monotonic_ns();
    for (int64_t left = duration; left > 0; left = duration - (tbus_monotonic_ns() - start)) {
        int number = sigtimedwait(awaited, NULL, &(struct timespec){left / SECOND, left % SECOND});
        siginfo_t ended = {0};
        waitid(P_PID, (id_t)collector, &ended, WEXITED | WNOHANG | WNOWAIT);
        if ((number > 0 && number != SIGCHLD) || ended.si_pid)
            return;
    }
}

int collect_main(int argc, char **argv)
{
    struct collect_settings settings = {.duration = INT64_MAX};
    const struct option_group groups[] = {
        {collect_options, &settings}, {bus_options, &settings.bus}, {0}};
    if (options_parse(argc, argv, &usage, groups) > 0)
        die(STATUS_USAGE, "collect takes no '%s'; to run a command, use 'tracebus record'",
            argv[0]);
    if (!settings.dir || !*settings.dir)
        die(STATUS_USAGE, "collect needs a folder for the trace; add -o DIR");

    /* They stay blocked, so that a second Ctrl-C cannot end us before the trace is whole. */
    sigset_t awaited;
    sigemptyset(&awaited);
    for (const int *number = (const int[]){SIGCHLD, SIGHUP, SIGINT, SIGTERM, 0}; *number; number++)
        sigaddset(&awaited, *number);
    signal(SIGCHLD, SIG_DFL); /* if it came ignored, the collector would leave no status */
    sigprocmask(SIG_BLOCK, &awaited, NULL);

    struct record_summary *summary = record_summary_begin(settings.dir);
    pid_t collector = start_collector(&settings);
    if (collector == -STATUS_FAILURE)
        undo_failed_start(settings.bus);
    if (collector < 0)
        exit(-collector);
    check_bus(settings.bus, settings.enable);
    if (isatty(STDERR_FILENO))
        say_progress("collecting; Ctrl-C ends it");
    wait_out(collector, settings.duration, &awaited);
    bool whole = stop_writerd(collector);

    check_bus(settings.bus, NULL);
    record_summary_say(summary, "recorded no events; 'tracebus status' shows what is on the bus");
    record_summary_free(summary);
    return whole ? STATUS_OK : STATUS_FAILURE;
}
