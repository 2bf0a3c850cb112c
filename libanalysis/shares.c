#include "libanalysis/shares.h"

#include <sched.h>
#include <sys/param.h>
#include <sys/resource.h>

enum {
    OTHER_READERS = 3 /* beside the shares: the input itself, a baseline and a joining pass */
};

bool thread_share_has(struct thread_share *share, uint32_t pid, uint32_t tid)
{
    struct thread_dealer *dealer = share->dealer;
    void *owner = map_get(&share->verdicts, pid, tid);
    if (!owner) {
        pthread_mutex_lock(&dealer->lock);
        owner = map_get(&dealer->owners, pid, tid);
        if (!owner) {
            owner = (void *)(dealer->owners.count % dealer->count + 1);
            map_put(&dealer->owners, pid, tid, owner);
        }
        pthread_mutex_unlock(&dealer->lock);
        map_put(&share->verdicts, pid, tid, owner);
    }
    return (uintptr_t)owner == share->index + 1;
}

size_t shares_for_cpus(void)
{
    cpu_set_t allowed;
    int count = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    rlim_t readers = MAX(files.rlim_cur / TIMELINE_MAX_DESCRIPTORS, OTHER_READERS + 1);
    return MIN(MIN((rlim_t)count, readers - OTHER_READERS), MOST_SHARES);
}
