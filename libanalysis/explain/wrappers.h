/*
 * A large program does all its waiting in a few functions of its own. The name of such a wrapper
 * says no more than the system call's, and it is the callers that tell one wait from another.
 */
#ifndef LIBANALYSIS_EXPLAIN_WRAPPERS_H
#define LIBANALYSIS_EXPLAIN_WRAPPERS_H

#include "libanalysis/explain/cause.h"

/* Each is NULL if there is none. */
struct wrapped_call {
    const char *library;   /* its function that made the system call, such as sqlite3_step */
    const char *outermost; /* of the wrappers round the innermost */
    const char *caller;    /* of them all */
};

/* It has callers only if `function` is a wrapper, or was inlined and was computing. */
struct wrapped_call wrapped_call_at(const struct code_place *place, const char *function);

/* Empty unless it holds for most of the link's time. */
struct wrapped_call wrapped_call_of(const struct cause_link *link);

#endif
