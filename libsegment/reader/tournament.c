#include "libsegment/reader/tournament.h"

#include "common/alloc.h"

#define NEVER (INT64_MAX - 1)

static void resize(struct tournament *tournament, size_t leaves)
{
    struct tournament_key *keys = xcalloc(2 * leaves, sizeof *keys);
    for (size_t leaf = 0; leaf < leaves; leaf++)
        keys[leaves + leaf] = leaf < tournament->count ? tournament->keys[tournament->leaves + leaf]
                                                       : (struct tournament_key){leaf, NEVER};
    for (size_t node = leaves - 1; node > 0; node--)
        keys[node] = earlier_key(keys[2 * node], keys[2 * node + 1]);
    free(tournament->keys);
    tournament->keys = keys;
    tournament->items = xrealloc(tournament->items, leaves, sizeof *tournament->items);
    tournament->leaves = leaves;
}

void tournament_add(struct tournament *tournament, void *item, int64_t time, uint64_t tie)
{
    if (tournament->count == tournament->leaves)
        resize(tournament, tournament->leaves ? 2 * tournament->leaves : 1);
    tournament->items[tournament->count] = item;
    tournament_set(tournament, tournament->count++, time, tie);
}

void tournament_remove_winner(struct tournament *tournament)
{
    size_t leaf = key_leaf(tournament->keys[1]), last = --tournament->count;
    struct tournament_key moved = tournament->keys[tournament->leaves + last];
    tournament->items[leaf] = tournament->items[last];
    tournament_set(tournament, leaf, moved.time, moved.tie - last);
    tournament_set(tournament, last, NEVER, 0);
    if (tournament->count < tournament->leaves / 4)
        resize(tournament, tournament->leaves / 2);
}

int64_t tournament_runner_up(const struct tournament *tournament)
{
    struct tournament_key best = {0, NEVER};
    for (size_t node = tournament->leaves + key_leaf(tournament->keys[1]); node > 1; node /= 2)
        best = earlier_key(best, tournament->keys[node ^ 1]);
    return best.time;
}

void tournament_free(struct tournament *tournament)
{
    free(tournament->keys);
    free(tournament->items);
}
