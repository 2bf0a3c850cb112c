/* What explain prints: text for a terminal, or JSON with times in nanoseconds. */
#ifndef TOOLS_EXPLAIN_PRINT_H
#define TOOLS_EXPLAIN_PRINT_H

#include "tools/explain/words.h"
#include "tools/output.h"

void answer_print_text(struct output *out, const struct answer *answer);
void answer_print_json(struct output *out, const struct answer *answer);

/* A comma and a member of a JSON object, unless `text` is NULL. */
void json_print_text(struct output *out, const char *key, const char *text);

/* The members of a cause, with no braces round them. */
void json_print_cause(struct output *out, const struct cause *cause,
                      const struct breakdown *breakdown);

#endif
