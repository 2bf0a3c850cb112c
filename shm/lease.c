#include "shm/lease.h"

#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct robust_list_head list = {{&list.list}, offsetof(struct tbus_lease, word), NULL};

/* The links are in shared memory, for the kernel to follow. We follow only this. */
static struct tbus_lease **held;
static size_t held_count;

void tbus_lease_take(struct tbus_lease *lease)
{
    struct tbus_lease **more = reallocarray(held, held_count + 1, sizeof(void *));
    if (!more)
        return;
    held = more;
    held[held_count++] = lease;
    lease->link = (uintptr_t)list.list.next;
    lease->pid = (uint32_t)getpid();
    list.list.next = (struct robust_list *)&lease->link;
    /* Without the kernel's watch, a lease would outlive a kill -9. */
    if (syscall(SYS_set_robust_list, &list, sizeof list) == 0)
        atomic_store(&lease->word, (uint32_t)gettid());
}

void tbus_lease_drop_all(void)
{
    while (held_count > 0)
        atomic_store(&held[--held_count]->word, 0);
    list.list.next = &list.list;
}
