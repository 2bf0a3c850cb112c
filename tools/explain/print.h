/* What explain prints: text for a terminal, or JSON with times in nanoseconds. */
#ifndef TOOLS_EXPLAIN_PRINT_H
#define TOOLS_EXPLAIN_PRINT_H

#include "tools/explain/question.h"
#include "tools/explain/words.h"
#include "tools/output.h"

void answer_print_text(struct output *out, const struct answer *answer);
void answer_print_json(struct output *out, const struct answer *answer);

struct tail_answer {
    const struct question *question;
    const struct tail *tail;
    bool compares;             /* with a baseline */
    const struct tail *before; /* NULL if that has no such instances */
};

void tail_print_text(struct output *out, const struct tail_answer *answer);
void tail_print_json(struct output *out, const struct tail_answer *answer);

/* "request: the slowest 1 % (100 of 10,000) took 5.00 ms or more; ...". Free it. */
char *tail_summary(const struct tail *tail);

/* What the reader should know of a tail besides its causes. Free each, and the list. */
note_list tail_notes(const struct tail *tail);

/* The words for one of its causes, with the reservations. Free it. */
char *tail_cause_words(const struct tail_cause *cause);

/* A comma and a member of a JSON object. */
void json_print_value(struct output *out, const char *key, const struct tbus_field_value *value);

/* The same, unless `text` is NULL. */
void json_print_text(struct output *out, const char *key, const char *text);

/* The members of a cause, with no braces round them. */
void json_print_cause(struct output *out, const struct cause *cause,
                      const struct breakdown *breakdown);

#endif
