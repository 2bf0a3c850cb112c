/* Which of the work that a track sent out it then waited for. */
#ifndef LIBANALYSIS_EXPLAIN_CALLS_H
#define LIBANALYSIS_EXPLAIN_CALLS_H

#include "libanalysis/explain/walk.h"

enum call_type {
    CALL_FLOW,    /* `done.hop` is the flow's last on the track that answered */
    CALL_ASYNC,   /* `done.hop` ends an async span */
    CALL_UNTAKEN, /* `done.hop` is where the flow was taken up, after the caller had given up */
};

struct call {
    enum call_type type;
    struct departure done;
    bool unmarked;        /* the flow has no hop that stands for the answer to this very call */
    size_t times_awaited; /* by typical instances */
    int64_t sent;
    int64_t earliest;   /* the caller did not wait for it before this */
    int64_t waiting_at; /* a moment at which the caller was waiting for it */
};

typedef ARRAY(struct call) call_list;

/* The calls that a track waited for between two moments, the one that was answered last first. */
call_list calls_awaited(const struct walk *walk, struct track *track, int64_t from, int64_t to);

#endif
