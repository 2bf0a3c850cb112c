/* What the user asks of explain or report, and the first pass that answers it. */
#ifndef TOOLS_EXPLAIN_QUESTION_H
#define TOOLS_EXPLAIN_QUESTION_H

#include "libanalysis/explain/tail.h"
#include "tools/input.h"

/* A trace, and which of its instances are meant. */
struct question {
    struct input_settings settings;
    struct selection_query query;
    const char *at;
    char *const *paths;
    int path_count;

    /* Set by question_read(). */
    int64_t from, to; /* the time that is read; known before the first instance is */
    struct selection selection;
    struct input_config config;
    struct tbus_reader_totals totals;
    enum exit_status status;
};

/* For a struct question: --where and --by, and then --id and --at. */
extern const struct option_spec population_options[], instance_options[];

/* Runs the first pass. Exits if the trace cannot be read. */
void question_read(struct question *question, struct intern_pool *pool);

/* The first pass for tails, each of which has at most `slowest` instances. */
void question_rank(struct question *question, struct intern_pool *pool, size_t slowest);

/* Exits if the second pass has failed. */
void question_check_pass(int error);

/* Parses a share such as 1% or 0.1 %, into a double that counts percent. */
void option_percent(const struct option_spec *spec, const char *text, void *target);

/* Why no instance was chosen, with the remedy. Free it. */
char *question_why_none(const struct question *question);

/* Command lines for a shell, about one instance. Free them. `rank` counts from 0. */
char *question_export_command(const struct question *question, const struct instance *instance,
                              size_t rank);
char *question_explain_command(const struct question *question, const struct instance *instance);

#endif
