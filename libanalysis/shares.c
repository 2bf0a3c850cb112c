#include "libanalysis/shares.h"

#include <sched.h>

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
    return count < MOST_SHARES ? (size_t)count : MOST_SHARES;
}
