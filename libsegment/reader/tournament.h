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
    TOURNAMENT_SEAT_BITS = 22, /* the low bits of a tie, which must be zero: they hold the seat */
    TOURNAMENT_MAX_PLAYERS = 1 << TOURNAMENT_SEAT_BITS,
};

struct score {
    uint64_t tie;
    int64_t time;
};

/* Empty when zeroed. */
struct tournament {
    struct score *scores; /* [1] is the best, [n] the better of [2n] and [2n + 1]; then the seats */
    void **players;       /* by seat */
    size_t count, seats;
};

void tournament_add(struct tournament *tournament, void *player, int64_t time, uint64_t tie);
void tournament_remove_winner(struct tournament *tournament);
void tournament_free(struct tournament *tournament);

/* The best time of all but the winner. */
int64_t tournament_runner_up(const struct tournament *tournament);

static inline size_t score_seat(struct score score)
{
    return score.tie % TOURNAMENT_MAX_PLAYERS;
}

static inline struct score better_score(struct score a, struct score b)
{
    bool b_wins = (__int128)((unsigned __int128)b.time << 64 | b.tie) <
                  (__int128)((unsigned __int128)a.time << 64 | a.tie);
    return (struct score){b_wins ? b.tie : a.tie, b_wins ? b.time : a.time};
}

/* Returns the best score afterwards. Times must be below INT64_MAX. */
static inline struct score tournament_set(struct tournament *tournament, size_t seat, int64_t time,
                                          uint64_t tie)
{
    struct score *scores = tournament->scores, best = {tie | seat, time};
    for (size_t node = tournament->seats + seat; node > 1; node /= 2) {
        scores[node] = best;
        best = better_score(best, scores[node ^ 1]);
    }
    return scores[1] = best;
}

#endif
