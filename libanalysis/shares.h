/* Deals a trace's threads out to several readers, so that each decodes only its share. */
#ifndef LIBANALYSIS_SHARES_H
#define LIBANALYSIS_SHARES_H

#include <pthread.h>

#include "common/map.h"
#include "libanalysis/input.h"

enum {
    MOST_SHARES = 8,             /* each reader reads every byte, so more gain little */
    LEAST_SHARED_BYTES = 1 << 20 /* of an input that is worth sharing out */
};

/* Set `count`, and leave the rest zero. */
struct thread_dealer {
    size_t count;
    pthread_mutex_t lock;
    struct map owners; /* by pid and tid: its share's index, plus one */
};

/* One reader's. Free `verdicts`, and the dealer's `owners`. */
struct thread_share {
    struct thread_dealer *dealer;
    size_t index;
    struct map verdicts; /* what it has seen of `owners` */
};

/* Threads are dealt out in turn, as the readers meet them. */
bool thread_share_has(struct thread_share *share, uint32_t pid, uint32_t tid);

/* One for each CPU that this process may use, as far as its limit on open files allows. */
size_t shares_for_cpus(void);

#endif
