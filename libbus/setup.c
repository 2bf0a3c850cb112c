/* What every piece of set-up needs. */
#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "libbus/state.h"

#define SIGNAL_BIT(number) (UINT64_C(1) << ((number)-1))

long tbus_raw_syscall(long number, long first, long second, long third, long fourth)
{
#if defined(__x86_64__)
    register long r10 __asm__("r10") = fourth;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(first), "S"(second), "d"(third), "r"(r10)
                     : "rcx", "r11", "memory");
    return number;
#else
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = first, x1 __asm__("x1") = second;
    register long x2 __asm__("x2") = third, x3 __asm__("x3") = fourth;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3) : "memory");
    return x0;
#endif
}

void tbus_setup_begin(struct tbus_setup *setup, pthread_mutex_t *lock)
{
    /*
     * Blocking the first three would turn a fault, or a seccomp trap, into death. Two are libc's.
     */
    static const uint64_t blocked =
        ~(SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGBUS) | SIGNAL_BIT(SIGSYS) | SIGNAL_BIT(__SIGRTMIN) |
          SIGNAL_BIT(__SIGRTMIN + 1));
    setup->signals = 0;
    tbus_raw_syscall(SYS_rt_sigprocmask, SIG_BLOCK, (long)&blocked, (long)&setup->signals,
                     sizeof blocked);
    struct tbus_writer *self = tbus_writer();
    setup->nested = self->in_setup;
    self->in_setup = self != &tbus_no_writer;
    setup->saved_errno = errno;
    setup->lock = lock;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &setup->cancel_state);
    if (lock)
        pthread_mutex_lock(lock);
}

void tbus_setup_end(const struct tbus_setup *setup)
{
    if (setup->lock)
        pthread_mutex_unlock(setup->lock);
    pthread_setcancelstate(setup->cancel_state, NULL);
    errno = setup->saved_errno;
    tbus_self.in_setup = setup->nested;
    tbus_raw_syscall(SYS_rt_sigprocmask, SIG_SETMASK, (long)&setup->signals, 0,
                     sizeof setup->signals);
}

void *tbus_map_unforked(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return NULL;
    if (madvise(memory, size, MADV_WIPEONFORK) != 0) {
        munmap(memory, size);
        return NULL;
    }
    return memory;
}
