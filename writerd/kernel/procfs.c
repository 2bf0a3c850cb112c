#include "writerd/kernel/procfs.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

static bool read_from_start(int fd, char *text, size_t size)
{
    ssize_t got = pread(fd, text, size - 1, 0);
    text[got > 0 ? got : 0] = '\0';
    return got > 0;
}

bool read_text_at(int folder, const char *path, char *text, size_t size)
{
    int fd = openat(folder, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool has_text = read_from_start(fd, text, size);
    close(fd);
    return has_text;
}

bool read_text(const char *path, char *text, size_t size)
{
    return read_text_at(AT_FDCWD, path, text, size);
}

static bool proc_is_ours;

static void check_proc(void)
{
    char self[16] = "";
    proc_is_ours =
        readlink("/proc/self", self, sizeof self - 1) > 0 && strtol(self, NULL, 10) == getpid();
}

struct proc_path procfs_path(pid_t id, const char *format, ...)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, check_proc);
    struct proc_path path;
    size_t used = (size_t)snprintf(path.text, sizeof path.text, "/proc/%d/", proc_is_ours ? id : 0);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path.text + used, sizeof path.text - used, format, arguments);
    va_end(arguments);
    return path;
}

static struct id_list list_ids(const char *path)
{
    struct id_list list = {0};
    DIR *folder = opendir(path);
    if (!folder)
        return list;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (entry->d_name[0] >= '0' && entry->d_name[0] <= '9')
            *array_push(&list.ids) = (pid_t)strtol(entry->d_name, NULL, 10);
    closedir(folder);
    return list;
}

struct id_list procfs_threads(pid_t pid)
{
    return list_ids(procfs_path(pid, "task").text);
}

struct id_list procfs_descriptors(pid_t pid)
{
    return list_ids(procfs_path(pid, "fd").text);
}

mode_t procfs_descriptor_access(pid_t tid, int descriptor)
{
    struct stat link;
    return lstat(procfs_path(tid, "fd/%d", descriptor).text, &link) == 0 ? link.st_mode : 0;
}

struct id_list procfs_processes(void)
{
    return list_ids("/proc");
}

/* The file has three averages, then RUNNABLE/ALL, then the id. */
struct proc_load procfs_load(int *fd)
{
    char text[128], *slash;
    if (!*fd)
        *fd = open("/proc/loadavg", O_RDONLY | O_CLOEXEC);
    if (!read_from_start(*fd, text, sizeof text) || !(slash = strchr(text, '/')))
        return (struct proc_load){0};
    const char *runnable = memrchr(text, ' ', (size_t)(slash - text));
    return (struct proc_load){.runnable = runnable ? strtoul(runnable, NULL, 10) : 0,
                              .last_id = (pid_t)strtol(strchrnul(slash, ' '), NULL, 10)};
}

/* The last of a line's numbers, and whether there are several; 0 if there is no such line. */
static pid_t last_number(const char *text, const char *label, bool *several)
{
    const char *line = strstr(text, label);
    if (!line)
        return 0;
    line += strlen(label);
    const char *tab = memrchr(line, '\t', strcspn(line, "\n"));
    *several = tab != NULL;
    return (pid_t)strtol(tab ? tab : line, NULL, 10);
}

static void copy_name(char name[TASK_NAME_SIZE], const char *text, size_t size)
{
    snprintf(name, TASK_NAME_SIZE, "%.*s", (int)size, text);
}

bool procfs_status(pid_t tid, struct proc_status *status)
{
    char text[8192];
    if (!read_text(procfs_path(tid, "status").text, text, sizeof text))
        return false;
    *status = (struct proc_status){.ended = strstr(text, "\nState:\tZ") != NULL};
    const char *name = text + strlen("Name:\t");
    copy_name(status->name, name, strcspn(name, "\n"));
    status->pid = last_number(text, "\nTgid:\t", &status->nested);
    status->parent = last_number(text, "\nPPid:\t", &status->nested);
    status->own_pid = last_number(text, "\nNStgid:\t", &status->nested);
    status->own_tid = last_number(text, "\nNSpid:\t", &status->nested);
    return status->pid > 0;
}

uint64_t procfs_pid_namespace(pid_t pid)
{
    struct stat link;
    return stat(procfs_path(pid, "ns/pid").text, &link) == 0 ? link.st_ino : 0;
}

bool procfs_is_run_by(pid_t pid, uid_t user)
{
    struct stat folder;
    return stat(procfs_path(pid, ".").text, &folder) == 0 && folder.st_uid == user;
}

pid_t procfs_find(uint64_t pid_namespace, pid_t own_pid, uid_t user)
{
    struct id_list all = procfs_processes();
    pid_t found = 0, candidate = 0;
    size_t candidates = 0;
    /* From the end, because it has most likely just started. */
    for (size_t i = all.ids.count; !found && i-- > 0;) {
        pid_t pid = all.ids.items[i];
        uint64_t its = procfs_pid_namespace(pid);
        struct proc_status status;
        if (!(its ? its == pid_namespace : procfs_is_run_by(pid, user)) ||
            !procfs_status(pid, &status) || !status.nested || status.own_pid != own_pid)
            continue;
        found = its ? pid : 0;
        candidate = pid;
        candidates++;
    }
    free(all.ids.items);
    return found || candidates > 1 ? found : candidate;
}

size_t procfs_read_memory(pid_t tid, uint64_t address, void *to, size_t size)
{
    const struct iovec here = {to, size}, there = {(void *)(uintptr_t)address, size};
    ssize_t got = process_vm_readv(tid, &here, 1, &there, 1, 0);
    return got > 0 ? (size_t)got : 0;
}

static bool read_thread_file(struct proc_thread *thread, enum proc_file file, char *text,
                             size_t size)
{
    static const char *const names[PROC_FILE_COUNT] = {"schedstat", "stat", "syscall", "wchan",
                                                       "status"};
    if (thread->fds[file])
        return read_from_start(thread->fds[file], text, size);
    struct proc_path path = procfs_path(thread->id.pid, "task/%d/%s", thread->id.tid, names[file]);
    if (*thread->spare == 0)
        return read_text(path.text, text, size);
    int fd = open(path.text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    thread->fds[file] = fd;
    *thread->spare -= 1;
    return read_from_start(fd, text, size);
}

void procfs_close(struct proc_thread *thread)
{
    for (int file = 0; file < PROC_FILE_COUNT; file++) {
        if (!thread->fds[file])
            continue;
        close(thread->fds[file]);
        thread->fds[file] = 0;
        *thread->spare += 1;
    }
}

bool procfs_schedstat(struct proc_thread *thread, struct proc_schedstat *counters)
{
    char text[96], *rest = text;
    *counters = (struct proc_schedstat){0};
    if (!read_thread_file(thread, PROC_SCHEDSTAT, text, sizeof text))
        return false;
    counters->ran = strtoll(rest, &rest, 10);
    counters->queued = strtoll(rest, &rest, 10);
    counters->slices = strtoull(rest, &rest, 10);
    return true;
}

bool procfs_stat(struct proc_thread *thread, struct proc_stat *stat)
{
    /* As proc(5) numbers them. */
    enum {
        FIRST_NUMBER = 4,
        MINOR_FAULTS = 10,
        MAJOR_FAULTS = 12,
        VIRTUAL_SIZE = 23,
        STACK_START = 28,
        PROCESSOR = 39,
    };
    char text[1024];
    if (!read_thread_file(thread, PROC_STAT, text, sizeof text))
        return false;
    char *name = strchr(text, '('), *rest = strrchr(text, ')');
    if (!name || !rest || strlen(rest) < strlen(") S"))
        return false;
    copy_name(stat->name, name + 1, (size_t)(rest - name - 1));
    stat->state = rest[2];
    rest += strlen(") S");
    uint64_t numbers[PROCESSOR + 1];
    for (int i = FIRST_NUMBER; i <= PROCESSOR; i++)
        numbers[i] = strtoull(rest, &rest, 10);
    stat->minor_faults = numbers[MINOR_FAULTS];
    stat->major_faults = numbers[MAJOR_FAULTS];
    stat->has_memory = numbers[VIRTUAL_SIZE] > 0;
    stat->stack_start = numbers[STACK_START];
    stat->cpu = (uint32_t)numbers[PROCESSOR];
    return true;
}

enum {
    STATUS_SIZE = 8192
};

static uint64_t status_number(const char *status, const char *label, int base)
{
    const char *line = strstr(status, label);
    return line ? strtoull(line + strlen(label), NULL, base) : 0;
}

uint64_t procfs_blocks(struct proc_thread *thread)
{
    char text[STATUS_SIZE];
    if (!read_thread_file(thread, PROC_STATUS, text, sizeof text))
        return 0;
    return status_number(text, "\nvoluntary_ctxt_switches:", 10);
}

uint64_t procfs_signals_handled(struct proc_thread *thread)
{
    char text[STATUS_SIZE];
    if (!read_thread_file(thread, PROC_STATUS, text, sizeof text))
        return 0;
    return status_number(text, "\nSigCgt:", 16) & ~status_number(text, "\nSigBlk:", 16);
}

int procfs_syscall(struct proc_thread *thread, struct proc_syscall *call)
{
    char text[256], *rest = text;
    *call = (struct proc_syscall){.number = -1};
    errno = ENODATA;
    if (!read_thread_file(thread, PROC_SYSCALL, text, sizeof text))
        return -errno;
    if (strncmp(text, "running", strlen("running")) == 0)
        return -EAGAIN;
    call->number = strtol(rest, &rest, 10);
    for (size_t i = 0; call->number >= 0 && i < ARRAY_SIZE(call->arguments); i++)
        call->arguments[i] = strtoull(rest, &rest, 16);
    call->sp = strtoull(rest, &rest, 16);
    call->pc = strtoull(rest, &rest, 16);
    return 0;
}

void procfs_wchan(struct proc_thread *thread, char *name, size_t size)
{
    if (!read_thread_file(thread, PROC_WCHAN, name, size) || name[0] == '0')
        name[0] = '\0';
    name[strcspn(name, ".")] = '\0'; /* such as ".constprop.0" */
}
