/* tracebus record: runs a command beside a writerd of its own, on a private bus. */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/message.h"
#include "common/options.h"
#include "common/ticks.h"
#include "tools/commands.h"
#include "tools/record/child.h"
#include "tools/record/summary.h"
#include "writerd/settings.h"

struct recording {
    const char *dir;
    struct command_line writerd;
    bool flight, chose_on_full, hands_over;
    pid_t writerd_pid; /* 0 once it has ended */
};

static const struct usage usage = {
    .command = "tracebus record",
    .synopsis = "-o DIR [OPTIONS] -- COMMAND...",
    .summary = "Runs a command, records it and all its children, and exits with its status.\n"
               "A full ring makes the command wait, unless --on-full or --flight says otherwise.",
    .example = "tracebus record -o trace -- ./server --port 8080",
    .stops_at_operand = true,
};

static const struct option_spec record_options[] = {
    {"output", "DIR", "the folder for the segments", option_text, offsetof(struct recording, dir),
     'o'},
    {0},
};

static const int forwarded_signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

/* Lets writerd's own parser refuse a bad value before anything starts. */
static void pass_on(const struct option_spec *spec, const char *text, void *target)
{
    struct settings unused = {0};
    const struct option_spec *original = writerd_options;
    while (original->name != spec->name)
        original++;
    original->parse(original, text, (char *)&unused + original->offset);

    struct recording *recording = target;
    command_line_add(&recording->writerd, "--%s%s%s", spec->name, text ? "=" : "",
                     text ? text : "");
    recording->flight |= strcmp(spec->name, "flight") == 0;
    recording->hands_over |= strcmp(spec->name, "on-rotate") == 0;
    recording->chose_on_full |= strcmp(spec->name, "on-full") == 0;
}

/* Leaves the command in argv. */
static void parse_arguments(struct recording *recording, int argc, char **argv)
{
    ARRAY(struct option_spec) passed_on = {0};
    for (const struct option_spec *spec = writerd_options; spec->name; spec++)
        *array_push(&passed_on) =
            (struct option_spec){spec->name, spec->value, spec->help, pass_on};
    *array_push(&passed_on) = (struct option_spec){0};

    const struct option_group groups[] = {
        {record_options, recording}, {passed_on.items, recording}, {0}};
    int words = options_parse(argc, argv, &usage, groups);
    free(passed_on.items);
    if (!recording->dir || !*recording->dir)
        die(STATUS_USAGE, "record needs a folder for the trace; add -o DIR");
    if (words == 0)
        die(STATUS_USAGE, "record needs a command to run; add -- COMMAND");
}

static void create_private_bus(struct recording *recording)
{
    uint64_t unique;
    if (getrandom(&unique, sizeof unique, 0) != sizeof unique)
        unique = (uint64_t)tbus_monotonic_ns() ^ (uint64_t)getpid() << 40;
    char *bus = xasprintf("record-%016" PRIx64, unique);
    setenv("TRACEBUS_BUS", bus, 1);
    command_line_add(&recording->writerd, "--bus=%s", bus);
    command_line_add(&recording->writerd, "--dir=%s", recording->dir);
    command_line_add(&recording->writerd, "--transient");
    if (!recording->flight && !recording->chose_on_full)
        command_line_add(&recording->writerd, "--on-full=wait");
    free(bus);
}

/* The kernel sends a terminal's signals to the whole foreground group, except for a hangup. */
static bool command_got_it_too(const siginfo_t *signal, pid_t command)
{
    return signal->si_code == SI_KERNEL && signal->si_signo != SIGHUP &&
           getpgid(command) == getpgrp();
}

static void notice_writerd_end(struct recording *recording)
{
    int status;
    if (!recording->writerd_pid || waitpid(recording->writerd_pid, &status, WNOHANG) <= 0)
        return;
    say("writerd ended early, with status %d; the command runs on, and its rings keep what fits",
        shell_status(status));
    recording->writerd_pid = 0;
}

static int supervise(struct recording *recording, pid_t command, const sigset_t *awaited)
{
    int status;
    while (waitpid(command, &status, WNOHANG) == 0) {
        siginfo_t signal;
        if (sigwaitinfo(awaited, &signal) < 0)
            continue;
        if (signal.si_signo == SIGCHLD)
            notice_writerd_end(recording);
        else if (!command_got_it_too(&signal, command))
            kill(command, signal.si_signo);
    }
    return shell_status(status);
}

/*
 * Returns the status that a shell would give. Signals stay blocked afterwards, so that a second
 * Ctrl-C cannot end this process before the trace is whole.
 */
static int run_command(struct recording *recording, char **argv, bool *started)
{
    sigset_t awaited, original;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGCHLD);
    for (size_t i = 0; i < ARRAY_SIZE(forwarded_signals); i++)
        sigaddset(&awaited, forwarded_signals[i]);
    sigprocmask(SIG_BLOCK, &awaited, &original);

    pid_t command = start_command(argv, &original);
    *started = command > 0;
    if (*started)
        return supervise(recording, command, &awaited);
    if (command == -ENOENT) {
        say("cannot run %s: not found; check its name, and put ./ before a program in this folder",
            argv[0]);
        return 127;
    }
    say("cannot run %s: %s; check that it is an executable file", argv[0], strerror(-command));
    return 126;
}

/* If the first writerd has gone, a second one stores what it left in the rings. */
static bool finish_trace(struct recording *recording)
{
    notice_writerd_end(recording);
    if (recording->writerd_pid)
        return stop_writerd(recording->writerd_pid);
    pid_t successor = start_writerd(&recording->writerd);
    if (successor > 0)
        stop_writerd(successor);
    return false;
}

static const char *why_empty(const struct recording *recording)
{
    if (recording->hands_over)
        return "no events are left in the folder; either --on-rotate moved them, or there were "
               "none";
    if (recording->flight)
        return "recorded no events, as nothing asked for a snapshot; add TBUS_TRIGGER() to the "
               "program, or leave out --flight";
    return "recorded no events; check that the command calls tbus_open(), keeps TRACEBUS_BUS in "
           "its environment, and has its events enabled";
}

int record_main(int argc, char **argv)
{
    struct recording recording = {0};
    parse_arguments(&recording, argc, argv);
    create_private_bus(&recording);
    struct record_summary *summary = record_summary_begin(recording.dir);

    signal(SIGCHLD, SIG_DFL); /* if it came ignored, children would leave no status */
    recording.writerd_pid = start_writerd(&recording.writerd);
    if (recording.writerd_pid < 0)
        exit(-recording.writerd_pid);
    bool started;
    int status = run_command(&recording, argv, &started);
    if (!finish_trace(&recording) && status == STATUS_OK)
        status = STATUS_FAILURE;

    signal(SIGPIPE, SIG_IGN); /* a closed stderr must not replace the command's status */
    if (started)
        record_summary_say(summary, why_empty(&recording));
    record_summary_free(summary);
    command_line_free(&recording.writerd);
    return status;
}
