/* tracebus record: records a command or a running process, with a writerd and a bus of its own. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/pidfd.h>
#include <unistd.h>

#include "common/message.h"
#include "common/options.h"
#include "shm/recorder.h"
#include "tools/commands.h"
#include "tools/record/binaries.h"
#include "tools/record/child.h"
#include "tools/record/programs.h"
#include "tools/record/summary.h"
#include "tools/record/supervise.h"
#include "writerd/settings.h"

struct recording {
    const char *dir;
    uint64_t attach;
    int64_t duration;
    bool no_causes;
    struct settings chosen; /* what the user asked of writerd */
    struct command_line writerd;
    pid_t writerd_pid; /* 0 once it has ended */
};

static const struct usage usage = {
    .command = "tracebus record",
    .synopsis = "-o DIR [OPTIONS] (-- COMMAND... | --attach PID)",
    .summary = "Runs a command, records it and all its children, and exits with its status.\n"
               "A full ring makes the command wait, unless --on-full or --flight says otherwise.\n"
               "With --attach it records a running process, until --for ends or Ctrl-C.",
    .example = "tracebus record -o trace -- ./server --port 8080",
    .stops_at_operand = true,
};

static void parse_pid(const struct option_spec *spec, const char *text, void *target)
{
    if (text[strspn(text, "0123456789")] || !text[strspn(text, "0")])
        option_refuse(spec, text,
                      "give the number of one process, as 'pgrep -o NAME' prints it; its children "
                      "are included");
    option_count(spec, text, target);
}

static void parse_length(const struct option_spec *spec, const char *text, void *target)
{
    option_duration(spec, text, target);
    if (*(const int64_t *)target <= 0)
        option_refuse(spec, text, "give more than zero, or leave the option out");
}

#define AT(member) offsetof(struct recording, member)

static const struct option_spec record_options[] = {
    {"output", "DIR", "the folder for the segments", option_text, AT(dir), 'o'},
    {"attach", "PID", "record this running process and its children", parse_pid, AT(attach)},
    {"for", "DURATION", "with --attach, stop after this long", parse_length, AT(duration)},
    {"no-causes", NULL, "turn off --causes, which record turns on", option_flag, AT(no_causes)},
    {0},
};

/* Lets writerd's own parser refuse a bad value before anything starts. */
static void pass_on(const struct option_spec *spec, const char *text, void *target)
{
    struct recording *recording = target;
    const struct option_spec *original = writerd_options;
    while (original->name != spec->name)
        original++;
    original->parse(original, text, (char *)&recording->chosen + original->offset);
    command_line_add(&recording->writerd, "--%s%s%s", spec->name, text ? "=" : "",
                     text ? text : "");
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
    if (words == 0 && !recording->attach)
        die(STATUS_USAGE, "record needs a command to run; add -- COMMAND, or --attach PID");
    if (words > 0 && recording->attach)
        die(STATUS_USAGE, "--attach takes one pid and no command; leave out '%s'", argv[0]);
    if (recording->duration && !recording->attach)
        die(STATUS_USAGE, "--for needs --attach; to limit a command, start it with timeout(1)");
    if (recording->no_causes && (recording->chosen.causes || recording->chosen.sample_rate))
        die(STATUS_USAGE, "--no-causes contradicts --%s; leave one out",
            recording->chosen.causes ? "causes" : "sample-rate");
    if (recording->no_causes && recording->attach && !recording->chosen.spans.texts.count &&
        !recording->chosen.sched)
        die(STATUS_USAGE, "--attach would record nothing; add --span, or leave out --no-causes");
}

/* Returns a descriptor that becomes readable when the process ends. */
static int open_process(uint64_t pid)
{
    int fd = pid <= INT32_MAX ? pidfd_open((pid_t)pid, 0) : -1;
    if (fd < 0 && (pid > INT32_MAX || errno == ESRCH))
        die(STATUS_FAILURE,
            "there is no process %ju; for one in a container, give the pid that "
            "'ps' shows here",
            (uintmax_t)pid);
    if (fd < 0 && (errno == EINVAL || errno == ENOENT))
        die(STATUS_FAILURE, "%ju is a thread; give its process, the Tgid in /proc/%ju/status",
            (uintmax_t)pid, (uintmax_t)pid);
    if (fd < 0)
        die(STATUS_FAILURE, "cannot attach to process %ju: pidfd_open: %m", (uintmax_t)pid);

    char *path = xasprintf("/proc/%ju/maps", (uintmax_t)pid);
    int maps = open(path, O_RDONLY | O_CLOEXEC);
    if (maps < 0)
        die(STATUS_FAILURE, "cannot look into process %ju: %m; run this as root, with sudo",
            (uintmax_t)pid);
    close(maps);
    free(path);
    return fd;
}

static void complete_writerd_line(struct recording *recording, char *const *command)
{
    struct command_line *line = &recording->writerd;
    struct tbus_bus bus;
    tbus_recorder_name(&bus);
    setenv("TRACEBUS_BUS", bus.name, 1);
    command_line_add(line, "--bus=%s", bus.name);
    command_line_add(line, "--dir=%s", recording->dir);
    command_line_add(line, "--transient");
    if (!recording->chosen.flight && !recording->chosen.on_full)
        command_line_add(line, "--on-full=wait");
    if (!recording->no_causes)
        command_line_add(line, "--causes");
    if (recording->attach)
        command_line_add(line, "--attach=%ju", (uintmax_t)recording->attach);
    if (recording->chosen.spans.texts.count)
        add_named_programs(line, command);
}

/* If the first writerd has gone, a second one stores what it left in the rings, and cleans up. */
static bool finish_trace(struct recording *recording)
{
    if (recording->writerd_pid)
        return stop_writerd(recording->writerd_pid);
    struct command_line line = {0};
    for (size_t i = 0; i < recording->writerd.words.count; i++) {
        const char *word = recording->writerd.words.items[i];
        if (strncmp(word, "--span", 6) != 0 && strncmp(word, "--attach", 8) != 0)
            command_line_add(&line, "%s", word);
    }
    pid_t successor = start_writerd(&line);
    command_line_free(&line);
    if (successor > 0)
        stop_writerd(successor);
    return false;
}

static const char *why_empty(const struct recording *recording)
{
    if (recording->chosen.on_rotate)
        return "no events are left in the folder; either --on-rotate moved them, or there were "
               "none";
    if (recording->chosen.flight)
        return "recorded no events, as nothing asked for a snapshot; add TBUS_TRIGGER() to the "
               "program, or leave out --flight";
    if (recording->chosen.spans.texts.count)
        return "recorded no events, as no probe of --span fired; check that the program had work, "
               "and that the compiler did not inline the function";
    if (recording->attach)
        return NULL;
    if (recording->chosen.keep_slow[0].nanoseconds)
        return "recorded no events; check that the command calls tbus_open() and has the spans "
               "that --keep-slow names";
    return "recorded no events; check that the command calls tbus_open(), has its events "
           "enabled and is not linked statically with an earlier libbus, or add --span";
}

int record_main(int argc, char **argv)
{
    static struct recording recording;
    parse_arguments(&recording, argc, argv);
    int attached = recording.attach ? open_process(recording.attach) : -1;
    complete_writerd_line(&recording, argv);
    struct record_summary *summary = record_summary_begin(recording.dir);

    /* Opened while the process lives, and copied when that can no longer disturb the recording. */
    static struct elf_program attached_code;
    if (recording.attach && !recording.no_causes)
        program_add_family(&attached_code, (pid_t)recording.attach);

    signal(SIGCHLD, SIG_DFL); /* if it came ignored, children would leave no status */
    recording.writerd_pid = start_writerd(&recording.writerd);
    if (recording.writerd_pid < 0)
        exit(-recording.writerd_pid);
    bool started = true;
    int status = STATUS_OK;
    if (recording.attach)
        supervise_attached((pid_t)recording.attach, attached, recording.duration,
                           &recording.writerd_pid);
    else
        status = supervise_command(argv, &recording.writerd_pid, &started);
    if (!finish_trace(&recording) && status == STATUS_OK)
        status = STATUS_FAILURE;

    keep_hidden_binaries(&attached_code, recording.dir);
    program_free(&attached_code);
    if (started)
        record_summary_say(summary, why_empty(&recording));
    record_summary_free(summary);
    command_line_free(&recording.writerd);
    return status;
}
