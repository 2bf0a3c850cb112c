/* Decides, for --keep-slow, which events belong to a slow or a sampled request. */
#ifndef WRITERD_MODES_SLOW_FILTER_H
#define WRITERD_MODES_SLOW_FILTER_H

#include "common/kinds.h"
#include "writerd/source.h"

/* A name that a rule matches, in one family of kinds. */
struct watched_name {
    char name[TBUS_MAX_NAME + 1];
    enum tbus_family family;
    int64_t limit;
    uint64_t seen, next_sample;   /* instances */
    uint32_t run_length, run_tid; /* of the run of samples that is being taken */
};

struct slow_filter;
struct slow_filter_thread;

struct ring_event {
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
    struct slow_filter_thread *thread;
    uint32_t tid;
    void *cookie;
};

struct slow_filter_listener {
    void *context;
    void (*decided)(void *context, void *cookie, bool keep); /* in the order of adding */
    void (*omitted)(void *context, const struct watched_name *name, uint32_t pid, int64_t duration);
};

/* `shortest_limit` is that of all rules. */
struct slow_filter *slow_filter_new(struct slow_filter_listener listener, int64_t shortest_limit);

/* Forgets the undecided events too. Close the threads first. */
void slow_filter_free(struct slow_filter *filter);

/* One for each ring. Close it only once all its events are decided, or are to be forgotten. */
struct slow_filter_thread *slow_filter_open_thread(uint64_t process, uint32_t pid);
void slow_filter_close_thread(struct slow_filter *filter, struct slow_filter_thread *thread);

/* Events must come in the order of their times, over all threads. */
void slow_filter_add(struct slow_filter *filter, const struct ring_event *input);

/* Decides the events up to this time, and as many more as leaves at most `most` waiting. */
void slow_filter_decide(struct slow_filter *filter, int64_t until, size_t most);

/* Frees what is stale. Returns where the kept requests were, valid until the next call of any. */
struct time_filter slow_filter_settle(struct slow_filter *filter, int64_t until, int64_t now);

#endif
