#include "tools/record/child.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/message.h"

void command_line_add(struct command_line *line, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(array_push(&line->words), format, arguments) < 0)
        abort();
    va_end(arguments);
}

void command_line_free(struct command_line *line)
{
    for (size_t i = 0; i < line->words.count; i++)
        free(line->words.items[i]);
    free(line->words.items);
}

int shell_status(int status)
{
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

static int wait_for_status(pid_t child)
{
    int status = 0;
    TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    return shell_status(status);
}

/* Not posix_spawnp(), which refuses a script that has no #! line. */
pid_t start_command(char *const *argv, const sigset_t *mask, pid_t writerd)
{
    int failure[2], error = 0;
    if (pipe2(failure, O_CLOEXEC) < 0)
        return -errno;
    pid_t child = fork();
    if (child == 0) {
        sigprocmask(SIG_SETMASK, mask, NULL);
        /* Yama lets only ancestors read a process's stack, and writerd is a sibling. */
        prctl(PR_SET_PTRACER, writerd);
        execvp(argv[0], argv);
        error = errno;
        _exit(write(failure[1], &error, sizeof error) < 0 ? 126 : 0);
    }
    if (child < 0)
        error = errno;
    close(failure[1]);
    if (TEMP_FAILURE_RETRY(read(failure[0], &error, sizeof error)) > 0)
        wait_for_status(child);
    close(failure[0]);
    return error ? -error : child;
}

/* The writerd that was installed or built with this program, or else the one on PATH. */
static char *find_writerd(void)
{
    static const char *const places[] = {"writerd", "../writerd/writerd"};
    char self[PATH_MAX] = "";
    const char *slash =
        readlink("/proc/self/exe", self, sizeof self - 1) > 0 ? strrchr(self, '/') : NULL;
    for (size_t i = 0; slash && i < ARRAY_SIZE(places); i++) {
        char *path = xasprintf("%.*s/%s", (int)(slash - self), self, places[i]);
        struct stat file;
        if (stat(path, &file) == 0 && S_ISREG(file.st_mode) && access(path, X_OK) == 0)
            return path;
        free(path);
    }
    return xstrdup("writerd");
}

/* Returns 0 or an errno value. stdin and stdout stay the command's alone. */
static int spawn_aside(pid_t *pid, char *const *argv, int inherited)
{
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, inherited, inherited);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&files, STDERR_FILENO, STDOUT_FILENO);

    /*
     * It unblocks what it handles. Any other signal was meant for the command, by someone who
     * signals every process of a service; and under `stty tostop` a message would stop it.
     */
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int *fault = (const int[]){SIGBUS, SIGFPE, SIGILL, SIGSEGV, 0}; *fault; fault++)
        sigdelset(&blocked, *fault);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &blocked);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);

    int error = posix_spawnp(pid, argv[0], &files, &attributes, argv, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return error;
}

static pid_t spawn_writerd(const struct command_line *options, int ready_fd)
{
    struct command_line line = {0};
    *array_push(&line.words) = find_writerd();
    for (size_t i = 0; i < options->words.count; i++)
        command_line_add(&line, "%s", options->words.items[i]);
    command_line_add(&line, "--ready-fd=%d", ready_fd);
    *array_push(&line.words) = NULL;

    pid_t writerd;
    int error = spawn_aside(&writerd, line.words.items, ready_fd);
    if (error)
        say("cannot start %s: %s; install it beside tracebus or on PATH", line.words.items[0],
            strerror(error));
    command_line_free(&line);
    return error ? -STATUS_FAILURE : writerd;
}

pid_t start_writerd(const struct command_line *options)
{
    int ready[2];
    if (pipe2(ready, O_CLOEXEC) < 0)
        die(STATUS_FAILURE, "cannot make a pipe: %m; raise the limit on open files");
    pid_t writerd = spawn_writerd(options, ready[1]);
    close(ready[1]);
    char newline;
    bool is_ready = TEMP_FAILURE_RETRY(read(ready[0], &newline, 1)) == 1;
    close(ready[0]);
    if (is_ready || writerd < 0)
        return writerd;

    int status = wait_for_status(writerd);
    if (status != STATUS_FAILURE && status != STATUS_USAGE) /* with those it has said why */
        say("writerd ended with status %d before it was ready; try it on its own", status);
    return status == STATUS_USAGE ? -STATUS_USAGE : -STATUS_FAILURE;
}

bool stop_writerd(pid_t writerd)
{
    sigset_t awaited;
    sigemptyset(&awaited);
    for (const int *number = (const int[]){SIGCHLD, SIGINT, SIGTERM, 0}; *number; number++)
        sigaddset(&awaited, *number);
    sigprocmask(SIG_BLOCK, &awaited, NULL);
    kill(writerd, SIGTERM);
    /* A further signal shortens its wait for --on-rotate, and nothing else. */
    int status = 0;
    while (waitpid(writerd, &status, WNOHANG) == 0) {
        int number = sigwaitinfo(&awaited, NULL);
        if (number == SIGINT || number == SIGTERM)
            kill(writerd, SIGTERM);
    }
    status = shell_status(status);
    if (status != STATUS_OK)
        say("writerd ended with status %d; 'tracebus verify' shows what was stored", status);
    return status == STATUS_OK;
}
