#include "writerd/modes/exit_reason.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* The fields of /proc/PID/stat, numbered as in proc(5). */
enum {
    STAT_STATE = 3,
    STAT_FLAGS = 9,
    STAT_START_TIME = 22,
    STAT_EXIT_CODE = 52,
    TASK_IS_EXITING = 1 << 2,
};

/* The part of struct pidfd_info (Linux 6.15) that we use; older headers lack it. */
struct exit_info {
    uint64_t mask;
    uint32_t others[13];
    int32_t status;
};
#define GET_EXIT_INFO _IOWR(0xff, 11, struct exit_info)
#define HAS_EXIT_INFO (1U << 3)

/* The namespace opens only to those who may also see the exit code, which others read as 0. */
static bool is_in_sight(const struct tbus_region *header)
{
    char path[64];
    struct stat own, theirs;
    snprintf(path, sizeof path, "/proc/%u/ns/pid", header->pid);
    return stat("/proc/self/ns/pid", &own) == 0 && own.st_ino == header->pid_namespace &&
           stat(path, &theirs) == 0 && theirs.st_ino == own.st_ino;
}

/* False unless the pid still names the region's process, be it a zombie. */
static bool read_stat(const struct tbus_region *header, uint64_t fields[STAT_EXIT_CODE + 1])
{
    char path[64], text[2048] = "";
    snprintf(path, sizeof path, "/proc/%u/stat", header->pid);
    int fd = is_in_sight(header) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return false;
    const char *at = read(fd, text, sizeof text - 1) > 0 ? strrchr(text, ')') : NULL;
    close(fd);
    for (int field = STAT_STATE; field <= STAT_EXIT_CODE; field++) {
        if (!at || !(at = strchr(at, ' ')))
            return false;
        fields[field] = strtoull(++at, NULL, 10);
    }
    /* One that started after the region was made has only inherited the number. */
    return (int64_t)fields[STAT_START_TIME] <=
           header->opened.at[COLUMN_BOOT] / (SECOND / sysconf(_SC_CLK_TCK));
}

int exit_reason_watch(const struct tbus_region *header)
{
    uint64_t fields[STAT_EXIT_CODE + 1];
    int pidfd = (int)syscall(SYS_pidfd_open, header->pid, 0);
    if (pidfd < 0 || read_stat(header, fields))
        return pidfd;
    close(pidfd);
    return -1;
}

static struct exit_reason from_status(int status)
{
    return WIFSIGNALED(status) ? (struct exit_reason){EXIT_BY_SIGNAL, WTERMSIG(status)}
                               : (struct exit_reason){EXIT_BY_STATUS, WEXITSTATUS(status)};
}

/* /proc knows until the parent reaps the process, and the pidfd from then on. */
struct exit_reason exit_reason_of(const struct tbus_region *header, int pidfd)
{
    uint64_t fields[STAT_EXIT_CODE + 1];
    if (read_stat(header, fields))
        return fields[STAT_FLAGS] & TASK_IS_EXITING ? from_status((int)fields[STAT_EXIT_CODE])
                                                    : (struct exit_reason){EXIT_BY_EXEC};
    struct exit_info info = {.mask = HAS_EXIT_INFO};
    if (pidfd >= 0 && ioctl(pidfd, GET_EXIT_INFO, &info) == 0 && info.mask & HAS_EXIT_INFO)
        return from_status(info.status);
    return (struct exit_reason){EXIT_UNKNOWN};
}
