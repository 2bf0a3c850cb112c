/* Causes and parts in words. Each function that returns text allocates it. */
#ifndef TOOLS_EXPLAIN_WORDS_H
#define TOOLS_EXPLAIN_WORDS_H

#include "common/number.h"
#include "libanalysis/explain/explanation.h"

/* "31.2 ms" */
struct number_text spaced_duration(int64_t nanoseconds);

/* Appends to allocated text, which may be NULL. */
void text_add(char **text, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* "server 410 (thread worker 412)", and its host unless that is `home`'s. */
char *describe_thread(const struct thread_ref *thread, const struct thread_ref *home);

/* A line of the tree: "parse", "queued for server 410", "waiting for a mutex in cache_get". */
char *describe_part(const struct part *part, const struct thread_ref *home);

/* "blocked in db.query, in server 410", with no time before it and no reservation after it. */
char *describe_cause(const struct cause *cause, const struct breakdown *breakdown);

/* Why a cause is a guess, or NULL. */
const char *describe_doubt(enum doubt doubt);

/* What the trace cannot tell about a cause and what would settle it, or NULL. */
char *describe_question(const struct cause *cause, const struct breakdown *breakdown);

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
void answer_free(struct answer *answer);

#endif
