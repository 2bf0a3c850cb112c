#include "writerd/kernel/syscalls.h"

#include <sys/syscall.h>

#include "common/alloc.h"

#define CALL(name, kind, operand)                         \
    {                                                     \
#name, SYS_##name, WAIT_##kind, OPERAND_##operand \
    }

#define POLL_CALL(name, operand, form, argument)                                  \
    {                                                                             \
#name, SYS_##name, WAIT_POLL, OPERAND_##operand, TIMEOUT_##form, argument \
    }

static const struct blocking_syscall calls[] = {
    CALL(read, DISK, DESCRIPTOR),
    CALL(write, DISK, DESCRIPTOR),
    CALL(readv, DISK, DESCRIPTOR),
    CALL(writev, DISK, DESCRIPTOR),
    CALL(pread64, DISK, DESCRIPTOR),
    CALL(pwrite64, DISK, DESCRIPTOR),
    CALL(preadv, DISK, DESCRIPTOR),
    CALL(pwritev, DISK, DESCRIPTOR),
    CALL(preadv2, DISK, DESCRIPTOR),
    CALL(pwritev2, DISK, DESCRIPTOR),
    CALL(sendfile, DISK, DESCRIPTOR),
    CALL(splice, DISK, DESCRIPTOR),
    CALL(copy_file_range, DISK, DESCRIPTOR),
    CALL(fsync, DISK, DESCRIPTOR),
    CALL(fdatasync, DISK, DESCRIPTOR),
    CALL(sync_file_range, DISK, DESCRIPTOR),
    CALL(syncfs, DISK, DESCRIPTOR),
    CALL(ftruncate, DISK, DESCRIPTOR),
    CALL(fallocate, DISK, DESCRIPTOR),
    CALL(getdents64, DISK, DESCRIPTOR),
    CALL(fstat, DISK, DESCRIPTOR),
    CALL(readahead, DISK, DESCRIPTOR),
    CALL(openat, DISK, OTHER),
    CALL(newfstatat, DISK, OTHER),
    CALL(statx, DISK, OTHER),
    CALL(faccessat, DISK, OTHER),
    CALL(readlinkat, DISK, OTHER),
    CALL(renameat, DISK, OTHER),
    CALL(renameat2, DISK, OTHER),
    CALL(unlinkat, DISK, OTHER),
    CALL(mkdirat, DISK, OTHER),
    CALL(linkat, DISK, OTHER),
    CALL(truncate, DISK, OTHER),
    CALL(sync, DISK, OTHER),
    CALL(msync, DISK, OTHER),
    CALL(accept, SOCKET, DESCRIPTOR),
    CALL(accept4, SOCKET, DESCRIPTOR),
    CALL(connect, SOCKET, DESCRIPTOR),
    CALL(recvfrom, SOCKET, DESCRIPTOR),
    CALL(recvmsg, SOCKET, DESCRIPTOR),
    CALL(recvmmsg, SOCKET, DESCRIPTOR),
    CALL(sendto, SOCKET, DESCRIPTOR),
    CALL(sendmsg, SOCKET, DESCRIPTOR),
    CALL(sendmmsg, SOCKET, DESCRIPTOR),
    {"futex", SYS_futex, WAIT_FUTEX, OPERAND_OTHER, TIMEOUT_TIMESPEC, 3},
    CALL(semop, SEMAPHORE, OTHER),
    CALL(semtimedop, SEMAPHORE, OTHER),
    CALL(nanosleep, TIMER, OTHER),
    CALL(clock_nanosleep, TIMER, OTHER),
    POLL_CALL(ppoll, POLL_SET, TIMESPEC, 2),
    POLL_CALL(pselect6, SET_SIZE, TIMESPEC, 4),
    POLL_CALL(epoll_pwait, OTHER, MILLISECONDS, 3),
    POLL_CALL(epoll_pwait2, OTHER, TIMESPEC, 3),
    CALL(io_uring_enter, POLL, OTHER),
    CALL(io_getevents, POLL, OTHER),
    CALL(flock, FILE_LOCK, DESCRIPTOR),
    CALL(fcntl, FILE_LOCK, DESCRIPTOR),
    CALL(wait4, CHILD, PID),
    CALL(waitid, CHILD, ID_TYPE),
    CALL(rt_sigsuspend, SIGNAL, OTHER),
    CALL(rt_sigtimedwait, SIGNAL, OTHER),
    CALL(ioctl, OTHER, DESCRIPTOR),
    CALL(close, OTHER, OTHER),
    CALL(mmap, OTHER, OTHER),
    CALL(munmap, OTHER, OTHER),
    CALL(mremap, OTHER, OTHER),
    CALL(mprotect, OTHER, OTHER),
    CALL(madvise, OTHER, OTHER),
    CALL(mlock, OTHER, OTHER),
    CALL(mlockall, OTHER, OTHER),
    CALL(brk, OTHER, OTHER),
    CALL(clone, OTHER, OTHER),
    CALL(clone3, OTHER, OTHER),
    CALL(execve, OTHER, OTHER),
    CALL(exit_group, OTHER, OTHER),
    CALL(membarrier, OTHER, OTHER),
    CALL(getrandom, OTHER, OTHER),
    CALL(msgrcv, OTHER, OTHER),
    CALL(msgsnd, OTHER, OTHER),
    CALL(mq_timedreceive, OTHER, OTHER),
    CALL(mq_timedsend, OTHER, OTHER),
    CALL(restart_syscall, OTHER, OTHER),
#ifdef SYS_open /* newer architectures lack these */
    CALL(open, DISK, OTHER),
    CALL(stat, DISK, OTHER),
    CALL(lstat, DISK, OTHER),
    CALL(access, DISK, OTHER),
    CALL(rename, DISK, OTHER),
    CALL(unlink, DISK, OTHER),
    CALL(mkdir, DISK, OTHER),
    CALL(rmdir, DISK, OTHER),
    POLL_CALL(poll, POLL_SET, MILLISECONDS, 2),
    POLL_CALL(select, SET_SIZE, TIMEVAL, 4),
    POLL_CALL(epoll_wait, OTHER, MILLISECONDS, 3),
    CALL(pause, SIGNAL, OTHER),
    CALL(vfork, OTHER, OTHER),
#endif
};

const struct blocking_syscall *syscall_by_number(long number)
{
    for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
        if (calls[i].number == number)
            return &calls[i];
    return NULL;
}

bool syscall_is_named(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
        if (strcmp(calls[i].name, name) == 0)
            return true;
    return false;
}
