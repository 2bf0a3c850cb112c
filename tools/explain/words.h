/* Causes and parts in words. Each function that returns text allocates it. */
#ifndef TOOLS_EXPLAIN_WORDS_H
#define TOOLS_EXPLAIN_WORDS_H

#include "common/number.h"
#include "libanalysis/explain/tail.h"

/* "31.2 ms" */
struct number_text spaced_duration(int64_t nanoseconds);

/* Appends to allocated text, which may be NULL. */
void text_add(char **text, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* "server 410 (thread worker 412)", and its host unless that is `home`'s. */
char *describe_thread(const struct thread_ref *thread, const struct thread_ref *home);

/* A line of the tree: "parse", "queued for server 410", "waiting for a mutex in cache_get". */
char *describe_part(const struct part *part, const struct thread_ref *home);

/*
 * "blocked in db.query, in server 410", with no time before it and no reservation after it. With no
 * `home` it leaves out the ids and counts that differ from one instance to the next.
 */
char *describe_cause(const struct cause *cause, const struct breakdown *breakdown,
                     const struct thread_ref *home);

/* "request", or "request with cmd="GET"". */
char *describe_population(const struct population *population);

/* "tenant="initech"", "process server 410", "between 8.10 and 8.35". */
char *describe_trait(const struct trait *trait, enum tbus_timebase clock);

/* Why a cause is a guess, or NULL. */
const char *describe_doubt(enum doubt doubt);

/* What the trace cannot tell about a cause and what would settle it, or NULL. */
char *describe_question(const struct cause *cause, const struct breakdown *breakdown);

/* The same as a sentence of its own, with the span at which the cause ends. NULL likewise. */
char *describe_question_as_note(const struct cause *cause, const struct breakdown *breakdown);

typedef ARRAY(char *) note_list;

/* All that is said about one instance. */
struct answer {
    const struct explanation *explanation;
    struct diagnosis diagnosis;
    enum tbus_timebase clock;
    char *sentence;
    note_list notes;
    char *command; /* that exports it; the caller's to set */
};

void answer_init(struct answer *answer, const struct explanation *explanation,
                 enum tbus_timebase clock);
/* The part that a cause's arrow points to: the repeated span, or else the end of the chain. */
const struct part *culprit_of(const struct cause *cause);

void answer_free(struct answer *answer);

#endif
