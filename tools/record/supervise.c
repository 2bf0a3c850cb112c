/*
 * record stands between its command and whoever started it, and should not be noticed by either.
 * It blocks every signal and passes each on, unless the command has had its own copy. It stops
 * only when job control has stopped the command.
 */
#include "tools/record/supervise.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/message.h"
#include "common/ticks.h"
#include "tools/record/child.h"

static bool is_job_stop(int number)
{
    return number == SIGTSTP || number == SIGTTIN || number == SIGTTOU;
}

/* A terminal sends these to its whole foreground group. */
static bool is_from_terminal(const siginfo_t *signal)
{
    int number = signal->si_signo;
    return signal->si_code == SI_KERNEL &&
           (number == SIGINT || number == SIGQUIT || number == SIGWINCH || is_job_stop(number));
}

static void pass_signal_on(const siginfo_t *signal, pid_t command)
{
    bool has_sender = signal->si_code == SI_USER || signal->si_code == SI_QUEUE;
    /* The command meant its parent or its group, and a SIGPIPE of our own is not its business. */
    if (has_sender && (signal->si_pid == command || signal->si_pid == getpid()))
        return;
    if (is_from_terminal(signal) && getpgid(command) == getpgrp())
        return;
    if (signal->si_code == SI_QUEUE)
        sigqueue(command, signal->si_signo, signal->si_value);
    else
        kill(command, signal->si_signo);
}

static bool is_stopped(pid_t child)
{
    siginfo_t state = {0};
    return waitid(P_PID, (id_t)child, &state, WSTOPPED | WNOHANG | WNOWAIT) == 0 && state.si_pid;
}

/* Returns when we are continued. */
static void stop_self(int number)
{
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, number);
    raise(number);
    sigprocmask(SIG_UNBLOCK, &one, NULL);
    sigprocmask(SIG_BLOCK, &one, NULL);
}

/* Collects the children that have ended. Returns the command's status, or -1 while it runs. */
static int reap(pid_t command, pid_t *writerd)
{
    int status, result = -1;
    for (pid_t child; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (child == command)
            result = shell_status(status);
        if (child != *writerd)
            continue;
        say("writerd ended early, with status %d%s", shell_status(status),
            command ? "; the command runs on, and its rings keep what fits" : "");
        *writerd = 0;
    }
    return result;
}

static int wait_for_command(pid_t command, pid_t *writerd, const sigset_t *all)
{
    int status, stop_signal = 0;
    while ((status = reap(command, writerd)) < 0) {
        if (stop_signal && is_stopped(command)) {
            stop_self(stop_signal);
            stop_signal = 0;
        }
        siginfo_t signal;
        if (sigwaitinfo(all, &signal) < 0 || signal.si_signo == SIGCHLD)
            continue;
        if (is_job_stop(signal.si_signo))
            stop_signal = signal.si_signo;
        else if (signal.si_signo == SIGCONT)
            stop_signal = 0;
        pass_signal_on(&signal, command);
    }
    return status;
}

int supervise_command(char *const *argv, pid_t *writerd, bool *started)
{
    sigset_t all, original;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &original);
    /* Orphans stay our descendants, which is how they find the bus and how writerd finds them. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);

    pid_t command = start_command(argv, &original, *writerd);
    if (command > 0)
        return wait_for_command(command, writerd, &all);
    *started = false;
    if (command == -ENOENT) {
        say("cannot run %s: not found; check its name, and put ./ before a program in this folder",
            argv[0]);
        return 127;
    }
    say("cannot run %s: %s; check that it is an executable file", argv[0], strerror(-command));
    return 126;
}

void supervise_attached(pid_t pid, int pidfd, int64_t duration, pid_t *writerd)
{
    sigset_t awaited, all;
    sigemptyset(&awaited);
    for (const int *number = (const int[]){SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, 0}; *number;
         number++)
        sigaddset(&awaited, *number);
    sigprocmask(SIG_BLOCK, &awaited, NULL);
    int signals = signalfd(-1, &awaited, SFD_CLOEXEC | SFD_NONBLOCK);
    struct pollfd watched[] = {{.fd = pidfd, .events = POLLIN}, {.fd = signals, .events = POLLIN}};

    say("recording process %d; Ctrl-C stops%s", pid, duration ? " early" : "");
    int64_t began = tbus_monotonic_ns();
    struct signalfd_siginfo signal = {.ssi_signo = SIGCHLD};
    while (signal.ssi_signo == SIGCHLD && !watched[0].revents) {
        reap(0, writerd);
        int64_t left = duration ? duration - (tbus_monotonic_ns() - began) : SECOND;
        if (!*writerd || left <= 0)
            break;
        ppoll(watched, ARRAY_SIZE(watched), &(struct timespec){left / SECOND, left % SECOND}, NULL);
        if (read(signals, &signal, sizeof signal) < 0)
            signal.ssi_signo = SIGCHLD;
    }
    close(signals);
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
}
