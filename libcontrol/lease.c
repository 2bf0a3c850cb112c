#include "libcontrol/lease.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "common/alloc.h"

static struct robust_list_head list = {{&list.list}, offsetof(struct tbus_lease, word), NULL};

/* The links are in shared memory, for the kernel to follow. We follow only this. */
static ARRAY(struct tbus_lease *) held;

void lease_take(struct tbus_lease *lease)
{
    *array_push(&held) = lease;
    lease->link = (uintptr_t)list.list.next;
    lease->pid = (uint32_t)getpid();
    list.list.next = (struct robust_list *)&lease->link;
    /* Without the kernel's watch, a lease would outlive a kill -9. */
    if (syscall(SYS_set_robust_list, &list, sizeof list) == 0)
        atomic_store(&lease->word, (uint32_t)gettid());
}

void lease_drop_all(void)
{
    while (held.count > 0)
        atomic_store(&held.items[--held.count]->word, 0);
    list.list.next = &list.list;
}
