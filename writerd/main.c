/* writerd as a process: its command line, its signals and its readiness. */
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "common/message.h"
#include "writerd/engine.h"
#include "writerd/modes/modes.h"
#include "writerd/notify.h"
#include "writerd/privileges.h"
#include "writerd/probes/probes.h"

static const struct usage usage = {
    .command = "writerd",
    .synopsis = "--dir DIR [OPTION]...",
    .summary =
        "Drains a trace bus into rotating, checksummed segments. It stays in the foreground.\n"
        "SIGHUP starts a new segment; SIGTERM and SIGINT drain, seal and exit.",
    .example = "writerd --dir traces --keep-size 10G",
};

static volatile sig_atomic_t stop_asked, rotation_asked;

/* `tracebus record`, which alone knows when its command has finished shutting down; or 0. */
static pid_t only_sender;

static void note_signal(int number, siginfo_t *signal, void *context)
{
    (void)context;
    if (number != SIGHUP && only_sender && signal->si_pid != only_sender &&
        getppid() == only_sender)
        return;
    if (number == SIGHUP)
        rotation_asked = 1;
    else
        stop_asked = 1;
}

static void handle_signals(const struct settings *settings)
{
    only_sender = settings->transient ? getppid() : 0;
    const struct sigaction action = {.sa_sigaction = note_signal,
                                     .sa_flags = SA_RESTART | SA_SIGINFO};
    sigset_t handled;
    sigemptyset(&handled);
    for (const int *number = (const int[]){SIGHUP, SIGINT, SIGTERM, 0}; *number; number++) {
        sigaction(*number, &action, NULL);
        sigaddset(&handled, *number);
    }
    sigprocmask(SIG_UNBLOCK, &handled, NULL);
    /* Each of these then comes back as an error, which we survive. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    if (settings->transient || settings->collect) {
        signal(SIGTTOU, SIG_IGN);
        prctl(PR_SET_PDEATHSIG, SIGTERM);
    }
}

static bool parse_number(const char **text, long limit, long *number)
{
    char *end;
    *number = strtol(*text, &end, 10);
    bool valid = **text >= '0' && **text <= '9' && *number < limit;
    *text = end;
    return valid;
}

static gid_t find_group(const char *name)
{
    if (!name)
        return NO_GROUP;
    const struct group *entry = getgrnam(name);
    const char *rest = name;
    long number;
    if (entry)
        return entry->gr_gid;
    if (!parse_number(&rest, UINT32_MAX, &number) || *rest)
        die(STATUS_USAGE, "there is no group '%s'; make it with groupadd, or give its number",
            name);
    return (gid_t)number;
}

static int find_ready_fd(const char *text)
{
    const char *rest = text;
    long fd = -1;
    if (text && (!parse_number(&rest, INT32_MAX, &fd) || *rest || fcntl((int)fd, F_GETFD) < 0))
        die(STATUS_USAGE, "--ready-fd cannot be '%s'; give the number of an open descriptor", text);
    return (int)fd;
}

/* Before any thread starts, so that all of them inherit it. */
static void keep_to_cpus(const char *list)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    const char *rest = list;
    do {
        long first, last;
        bool valid = parse_number(&rest, CPU_SETSIZE, &first);
        last = first;
        if (valid && *rest == '-') {
            rest++;
            valid = parse_number(&rest, CPU_SETSIZE, &last);
        }
        if (!valid || last < first || (*rest && *rest != ','))
            die(STATUS_USAGE, "--cpus cannot be '%s'; give numbers and ranges, such as 0,2-3",
                list);
        for (; first <= last; first++)
            CPU_SET((size_t)first, &cpus);
    } while (*rest++);
    if (sched_setaffinity(0, sizeof cpus, &cpus) != 0)
        die(STATUS_FAILURE,
            "none of the CPUs %s is available; 'taskset -cp $$' lists those that are", list);
}

/* Or the bus would be opened as descriptor 2, and messages would be written over it. */
static void occupy_standard_descriptors(void)
{
    int fd;
    do {
        fd = open("/dev/null", O_RDWR);
    } while (fd >= 0 && fd <= STDERR_FILENO);
    if (fd >= 0)
        close(fd);
}

static void announce_ready(const struct settings *settings, int fd)
{
    if (fd < 0)
        return;
    if (write(fd, "\n", 1) != 1) {
        say("cannot write to --ready-fd %d: %s", fd, strerror(errno));
        /* The parent died too early for us to be signalled. */
        if (settings->collect)
            stop_asked = 1;
    }
    if (fd > STDERR_FILENO)
        close(fd);
}

static void read_command_line(int argc, char **argv, struct settings *settings)
{
    bool version = false;
    const struct option_spec version_option[] = {{"version", NULL, "show the version", option_flag},
                                                 {NULL}};
    const struct option_group groups[] = {{daemon_options, settings},
                                          {writerd_options, settings},
                                          {version_option, &version},
                                          {NULL}};
    if (options_parse(argc, argv, &usage, groups) > 0)
        die(STATUS_USAGE, "'%s' is not an option; to name the folder, use --dir", argv[0]);
    if (version) {
        puts("writerd " TRACEBUS_VERSION);
        exit(STATUS_OK);
    }
    if (!settings->dir || !*settings->dir)
        die(STATUS_USAGE, "no folder for the segments; name one with --dir DIR");
    settings_complete(settings);
}

static struct mode *choose_mode(const struct settings *settings)
{
    if (settings->flight)
        return flight_mode();
    if (settings->keep_slow[0].nanoseconds)
        return keep_slow_mode(settings->keep_slow);
    return settings->collect ? collect_mode() : drain_mode();
}

int main(int argc, char **argv)
{
    static struct settings settings;
    static struct engine engine;
    read_command_line(argc, argv, &settings);
    int ready_fd = find_ready_fd(settings.ready_fd);
    occupy_standard_descriptors();
    gid_t group = find_group(settings.group);
    if (settings.cpus)
        keep_to_cpus(settings.cpus);
    privileges_limit(&settings);
    settings.probes = probes_start(&settings);
    handle_signals(&settings);
    /* Under `tracebus record`, the manager waits for the command and not for us. */
    if (settings_stay(&settings))
        notify_prepare();

    engine_start(&engine, &settings, choose_mode(&settings), group);
    announce_ready(&settings, ready_fd);
    notify_manager("READY=1");
    while (!settings.once && !stop_asked) {
        engine_step(&engine);
        if (rotation_asked) {
            rotation_asked = 0;
            engine_rotate(&engine);
        }
    }
    notify_manager("STOPPING=1");
    /* One job includes its hand-over, however long that takes, unless another signal comes. */
    if (!settings_stay(&settings))
        stop_asked = 0;
    return engine_stop(&engine, &stop_asked) ? STATUS_OK : STATUS_FAILURE;
}
