/* What every piece of set-up needs. */
#include <errno.h>
#include <sys/mman.h>

#include "libbus/state.h"

void tbus_setup_begin(struct tbus_setup *setup, pthread_mutex_t *lock)
{
    setup->saved_errno = errno;
    setup->lock = lock;
    sigset_t all;
    sigfillset(&all);
    /* Blocking these would turn a fault, or a seccomp trap, into death. */
    sigdelset(&all, SIGSEGV);
    sigdelset(&all, SIGBUS);
    sigdelset(&all, SIGSYS);
    pthread_sigmask(SIG_BLOCK, &all, &setup->signals);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &setup->cancel_state);
    pthread_mutex_lock(lock);
}

void tbus_setup_end(const struct tbus_setup *setup)
{
    pthread_mutex_unlock(setup->lock);
    pthread_setcancelstate(setup->cancel_state, NULL);
    pthread_sigmask(SIG_SETMASK, &setup->signals, NULL);
    errno = setup->saved_errno;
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
