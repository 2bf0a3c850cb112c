/*
 * Finds the earliest of a changing set. Unlike a heap's, an update takes the same branches whatever
 * the keys are, which makes it several times faster on streams that interleave at random.
 */
#ifndef LIBSEGMENT_READER_TOURNAMENT_H
#define LIBSEGMENT_READER_TOURNAMENT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    TOURNAMENT_LEAF_BITS = 22, /* the low bits of a tie, which must be zero: they hold the leaf */
    TOURNAMENT_MAX_ITEMS = 1 << TOURNAMENT_LEAF_BITS,
};

struct tournament_key {
    uint64_t tie;
    int64_t time;
};

/* Empty when zeroed. */
struct tournament {
    struct tournament_key
        *keys;    /* [1] is the best, [n] the better of [2n] and [2n + 1]; then the leaves */
    void **items; /* by leaf */
    size_t count, leaves;
};

void tournament_add(struct tournament *tournament, void *item, int64_t time, uint64_t tie);
void tournament_remove_winner(struct tournament *tournament);
void tournament_free(struct tournament *tournament);

/* The best time of all but the winner. */
int64_t tournament_runner_up(const struct tournament *tournament);

static inline size_t key_leaf(struct tournament_key key)
{
    return key.tie % TOURNAMENT_MAX_ITEMS;
}

static inline struct tournament_key earlier_key(struct tournament_key a, struct tournament_key b)
{
    bool b_wins = (__int128)((unsigned __int128)b.time << 64 | b.tie) <
                  (__int128)((unsigned __int128)a.time << 64 | a.tie);
    return (struct tournament_key){b_wins ? b.tie : a.tie, b_wins ? b.time : a.time};
}

/* Returns the best key afterwards. Times must be below INT64_MAX. */
static inline struct tournament_key tournament_set(struct tournament *tournament, size_t leaf,
                                                   int64_t time, uint64_t tie)
{
    struct tournament_key *keys = tournament->keys, best = {tie | leaf, time};
    for (size_t node = tournament->leaves + leaf; node > 1; node /= 2) {
        keys[node] = best;
        best = earlier_key(best, keys[node ^ 1]);
    }
    return keys[1] = best;
}

#endif
