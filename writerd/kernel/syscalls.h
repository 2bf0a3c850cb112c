/* The system calls that can block for long, and what they then wait for. */
#ifndef WRITERD_KERNEL_SYSCALLS_H
#define WRITERD_KERNEL_SYSCALLS_H

#include "common/evidence.h"

/* What a call's first argument is. */
enum syscall_operand {
    OPERAND_OTHER,
    OPERAND_DESCRIPTOR,
    OPERAND_POLL_SET, /* an array of struct pollfd, whose length comes next */
    OPERAND_SET_SIZE, /* of select() */
    OPERAND_PID,
    OPERAND_ID_TYPE, /* of waitid() */
};

enum timeout_form {
    TIMEOUT_NONE,
    TIMEOUT_MILLISECONDS,
    TIMEOUT_TIMESPEC, /* this and the next are pointers */
    TIMEOUT_TIMEVAL,
};

struct blocking_syscall {
    const char *name;
    long number;
    /* WAIT_DISK holds only in an uninterruptible sleep, and if the descriptor does not say more. */
    enum evidence_wait kind;
    enum syscall_operand operand;
    enum timeout_form timeout;
    int timeout_argument;
};

/* Or NULL. */
const struct blocking_syscall *syscall_by_number(long number);

bool syscall_is_named(const char *name);

#endif
