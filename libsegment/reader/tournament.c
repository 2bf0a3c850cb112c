#include "libsegment/reader/tournament.h"

#include "common/alloc.h"

#define NEVER (INT64_MAX - 1)

static void resize(struct tournament *tournament, size_t seats)
{
    struct score *scores = xcalloc(2 * seats, sizeof *scores);
    for (size_t seat = 0; seat < seats; seat++)
        scores[seats + seat] = seat < tournament->count
                                   ? tournament->scores[tournament->seats + seat]
                                   : (struct score){seat, NEVER};
    for (size_t node = seats - 1; node > 0; node--)
        scores[node] = better_score(scores[2 * node], scores[2 * node + 1]);
    free(tournament->scores);
    tournament->scores = scores;
    tournament->players = xrealloc(tournament->players, seats, sizeof *tournament->players);
    tournament->seats = seats;
}

void tournament_add(struct tournament *tournament, void *player, int64_t time, uint64_t tie)
{
    if (tournament->count == tournament->seats)
        resize(tournament, tournament->seats ? 2 * tournament->seats : 1);
    tournament->players[tournament->count] = player;
    tournament_set(tournament, tournament->count++, time, tie);
}

void tournament_remove_winner(struct tournament *tournament)
{
    size_t seat = score_seat(tournament->scores[1]), last = --tournament->count;
    struct score moved = tournament->scores[tournament->seats + last];
    tournament->players[seat] = tournament->players[last];
    tournament_set(tournament, seat, moved.time, moved.tie - last);
    tournament_set(tournament, last, NEVER, 0);
    if (tournament->count < tournament->seats / 4)
        resize(tournament, tournament->seats / 2);
}

int64_t tournament_runner_up(const struct tournament *tournament)
{
    struct score best = {0, NEVER};
    for (size_t node = tournament->seats + score_seat(tournament->scores[1]); node > 1; node /= 2)
        best = better_score(best, tournament->scores[node ^ 1]);
    return best.time;
}

void tournament_free(struct tournament *tournament)
{
    free(tournament->scores);
    free(tournament->players);
}
