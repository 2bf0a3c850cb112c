/*
 * writerd stores every event within about 100 ms. So once an event has been visible for well over
 * that, all earlier ones are visible too. This needs no clock in common with the writer.
 */
#include "libsegment/reader/follow.h"

#define HOLD_BACK (300 * MILLISECOND)
#define LOOK_INTERVAL (50 * MILLISECOND)

_Static_assert((FOLLOW_HISTORY - 1) * LOOK_INTERVAL >= HOLD_BACK, "a look must outlive the wait");

static void move_horizon(const struct follower *follower, const struct newest_times *newest_times,
                         struct boot_reader *boot, int64_t now)
{
    for (size_t i = 0; i < FOLLOW_HISTORY && i < follower->looks; i++)
        if (now - follower->looked_at[i] >= HOLD_BACK)
            boot->horizon = time_max(boot->horizon, newest_times->newest[i]);
}

bool follower_look(struct follower *follower, struct inventory *inventory)
{
    int64_t now = tbus_monotonic_ns();
    size_t previous = (follower->looks - 1) % FOLLOW_HISTORY,
           this = follower->looks % FOLLOW_HISTORY;
    if (follower->looks > 0 && now - follower->looked_at[previous] < LOOK_INTERVAL)
        return false;

    inventory_refresh(inventory);
    inventory_hand_over(inventory);
    while (follower->boots.count < inventory->boots.count) {
        struct newest_times *newest_times = array_push(&follower->boots);
        for (size_t i = 0; i < FOLLOW_HISTORY; i++)
            newest_times->newest[i] = -TIME_LIMIT;
    }
    for (size_t i = 0; i < inventory->boots.count; i++) {
        struct boot_reader *boot = inventory->boots.items[i];
        boot_reader_extend(boot);
        move_horizon(follower, &follower->boots.items[i], boot, now);
        follower->boots.items[i].newest[this] = boot->newest;
    }
    follower->looked_at[this] = tbus_monotonic_ns();
    follower->looks++;
    return true;
}

void follower_free(struct follower *follower)
{
    free(follower->boots.items);
}
