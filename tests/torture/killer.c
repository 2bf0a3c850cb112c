/*
 * Kills a program at an exact step, through ptrace: killer OFFSET calls|instructions COUNT
 * COMMAND...
 *
 * OFFSET is a function's, as nm gives it for a position-independent program. The first thread to
 * enter it goes on for COUNT stops before and after system calls, or COUNT instructions.
 */
#include <err.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

enum outcome {
    KILLED_INSIDE = 0,
    KILLED_ON_RETURN = 3,
    NEVER_ENTERED = 4,
    UNSUPPORTED = 77,
};

#if defined(__x86_64__)

struct hunt {
    pid_t process;
    pid_t quarry; /* the thread that entered the function */
    enum __ptrace_request pace;
    long steps_left;
    uintptr_t entry, exit;
    long entry_code;
};

static long set_breakpoint(pid_t thread, uintptr_t address)
{
    long code = ptrace(PTRACE_PEEKTEXT, thread, address, 0);
    ptrace(PTRACE_POKETEXT, thread, address, (code & ~0xffL) | 0xcc);
    return code;
}

static uintptr_t load_address(pid_t process)
{
    char text[64];
    snprintf(text, sizeof text, "/proc/%d/maps", process);
    FILE *maps = fopen(text, "re");
    if (!maps || !fgets(text, sizeof text, maps))
        err(2, "cannot read the maps of %d", process);
    fclose(maps);
    return strtoul(text, NULL, 16);
}

static void start(struct hunt *hunt, uintptr_t offset, char **command)
{
    hunt->process = fork();
    if (hunt->process == 0) {
        if (ptrace(PTRACE_TRACEME, 0, 0, 0) == 0)
            execv(command[0], command);
        _exit(1);
    }
    int status;
    if (waitpid(hunt->process, &status, 0) < 0 || !WIFSTOPPED(status))
        errx(UNSUPPORTED, "ptrace is refused here");
    ptrace(PTRACE_SETOPTIONS, hunt->process, 0,
           PTRACE_O_TRACECLONE | PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL);
    hunt->entry = load_address(hunt->process) + offset;
    hunt->entry_code = set_breakpoint(hunt->process, hunt->entry);
    ptrace(PTRACE_CONT, hunt->process, 0, 0);
}

static _Noreturn void finish(const struct hunt *hunt, enum outcome outcome)
{
    kill(hunt->process, SIGKILL);
    while (waitpid(-1, NULL, __WALL) > 0)
        continue;
    exit((int)outcome);
}

static void handle_trap(struct hunt *hunt, pid_t thread)
{
    struct user_regs_struct registers;
    ptrace(PTRACE_GETREGS, thread, 0, &registers);
    if (registers.rip - 1 == hunt->exit)
        finish(hunt, KILLED_ON_RETURN);
    if (registers.rip - 1 == hunt->entry && thread != hunt->quarry) {
        registers.rip--;
        ptrace(PTRACE_SETREGS, thread, 0, &registers);
    }
    if (!hunt->quarry) {
        hunt->quarry = thread;
        ptrace(PTRACE_POKETEXT, thread, hunt->entry, hunt->entry_code);
        hunt->exit = (uintptr_t)ptrace(PTRACE_PEEKDATA, thread, registers.rsp, 0);
        set_breakpoint(thread, hunt->exit);
    }
    if (thread == hunt->quarry && hunt->steps_left-- == 0)
        finish(hunt, KILLED_INSIDE);
}

int main(int argc, char **argv)
{
    if (argc < 5)
        errx(2, "usage: killer OFFSET calls|instructions COUNT COMMAND...");
    struct hunt hunt = {.pace = strcmp(argv[2], "calls") == 0 ? PTRACE_SYSCALL : PTRACE_SINGLESTEP,
                        .steps_left = strtol(argv[3], NULL, 10)};
    start(&hunt, strtoul(argv[1], NULL, 16), argv + 4);
    int status;
    for (pid_t thread; (thread = waitpid(-1, &status, __WALL)) > 0;) {
        if (!WIFSTOPPED(status))
            continue;
        int number = WSTOPSIG(status) & ~0x80;
        bool is_new_thread = status >> 16 || number == SIGSTOP;
        if (number == SIGTRAP && !is_new_thread)
            handle_trap(&hunt, thread);
        ptrace(thread == hunt.quarry ? hunt.pace : PTRACE_CONT, thread, 0,
               (long)(number == SIGTRAP || is_new_thread ? 0 : number));
    }
    return NEVER_ENTERED;
}

#else

int main(void)
{
    errx(UNSUPPORTED, "breakpoints are set for x86-64 only");
}

#endif
