/* Decides, for --keep-slow, which events belong to a slow or a sampled request. */
#ifndef WRITERD_MODES_SELECTION_H
#define WRITERD_MODES_SELECTION_H

#include "common/kinds.h"
#include "writerd/source.h"

/* A name that a rule matches, in one family of kinds. */
struct watched_name {
    char name[TBUS_MAX_NAME + 1];
    enum tbus_family family;
    int64_t limit;
    uint64_t seen, next_sample; /* instances */
};

struct selection;
struct selection_thread;

struct candidate {
    int64_t time;            /* CLOCK_MONOTONIC */
    enum tbus_family family; /* TBUS_FAMILY_LOSS also stands for a change of thread */
    enum tbus_edge edge;
    bool always;      /* it is kept in any case */
    bool names_begin; /* a scope's end whose `id` is its begin's stamp */
    uint64_t
        id; /* a flow's, async span's or task's; a begin's stamp; a back-dated span's duration */
    int64_t age;                  /* of a back-dated span's start */
    uint64_t name;                /* a hash */
    struct watched_name *watched; /* or NULL */
    struct selection_thread *thread;
    void *cookie;
};

struct selection_listener {
    void *context;
    void (*decided)(void *context, void *cookie, bool keep); /* in the order of adding */
    void (*omitted)(void *context, const struct watched_name *name, uint32_t pid, int64_t duration);
};

/* `shortest_limit` is that of all rules. */
struct selection *selection_new(struct selection_listener listener, int64_t shortest_limit);

/* Forgets the undecided events too. Close the threads first. */
void selection_free(struct selection *selection);

/* One for each ring. Close it only once all its events are decided, or are to be forgotten. */
struct selection_thread *selection_open_thread(uint64_t process, uint32_t pid);
void selection_close_thread(struct selection *selection, struct selection_thread *thread);

/* Events must come in the order of their times, over all threads. */
void selection_add(struct selection *selection, const struct candidate *candidate);

/* Decides the events up to this time, and as many more as leaves at most `most` waiting. */
void selection_decide(struct selection *selection, int64_t until, size_t most);

/* Frees what is stale. Returns the times of the kept requests, valid until the next call of any. */
struct time_filter selection_settle(struct selection *selection, int64_t until, int64_t now);

#endif
