/* The tracebus command: finds the subcommand and runs it. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/message.h"
#include "tools/commands.h"
#include "tools/output.h"

static const struct command {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
} commands[] = {
    {"record", record_main, "run a command and record its events"},
    {"probes", probes_main, "list the functions and USDT probes that --span can use"},
    {"dump", dump_main, "print events as text, JSON lines or CSV"},
    {"export", export_main,
     "write a trace for Perfetto, OpenTelemetry, CTF readers or a flame graph"},
    {"merge", merge_main, "copy events into new segments"},
    {"verify", verify_main, "check segments, and count events, losses and damage"},
    {"spans", spans_main, "list spans and flows, a row each"},
    {"stats", stats_main, "count and time spans and flows, with percentiles"},
    {"explain", explain_main, "say why the slowest spans or flows of a name were slow"},
    {"report", report_main, "write one HTML page on what made the slowest ones slow"},
    {"status", status_main, "show the daemon and the processes on a bus"},
    {"top", top_main, "watch rates and losses by process and name"},
    {"enable", enable_main, "turn events on in running processes"},
    {"disable", disable_main, "turn events off in running processes"},
    {"snapshot", snapshot_main, "have the flight recorder store its history"},
    {"collect", collect_main, "record a window from running processes"},
    {0},
};

static void show_help(FILE *stream)
{
    fputs("usage: tracebus COMMAND [OPTIONS]\n\n"
          "Records what cooperating processes do, and reads it back as one timeline.\n\n",
          stream);
    for (const struct command *command = commands; command->name; command++)
        fprintf(stream, "  %-10s%s\n", command->name, command->summary);
    fputs("\n'tracebus help COMMAND' lists a command's options; --version prints the version.\n\n"
          "example:\n  tracebus record -o trace -- ./server && tracebus dump trace\n",
          stream);
}

static int run(int argc, char **argv)
{
    for (const struct command *command = commands; command->name; command++)
        if (strcmp(command->name, argv[0]) == 0)
            return command->run(argc, argv);
    die(STATUS_USAGE, "unknown command '%s'; 'tracebus --help' lists the commands", argv[0]);
}

static bool asks_for_help(const char *word)
{
    return strcmp(word, "help") == 0 || strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
}

/* stdio keeps quiet about a failed write until it is asked. */
static void check_stdout(void)
{
    if (fflush(stdout) != 0 || ferror(stdout))
        output_fail("the output");
}

/* Keeps our own files and pipes off closed standard descriptors. Using one still fails. */
static void occupy_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
}

int main(int argc, char **argv)
{
    occupy_standard_descriptors();
    atexit(check_stdout);
    if (argc < 2) {
        show_help(stderr);
        return STATUS_USAGE;
    }
    if (strcmp(argv[1], "--version") == 0) {
        puts("tracebus " TRACEBUS_VERSION);
        return STATUS_OK;
    }
    if (!asks_for_help(argv[1]))
        return run(argc - 1, argv + 1);
    if (argc > 2 && !asks_for_help(argv[2]))
        return run(2, (char *[]){argv[2], "--help", NULL});
    show_help(stdout);
    return STATUS_OK;
}
