/* What the user asks of explain or report, and the first pass that answers it. */
#ifndef TOOLS_EXPLAIN_QUESTION_H
#define TOOLS_EXPLAIN_QUESTION_H

#include "libanalysis/explain/instances.h"
#include "tools/input.h"

/* A trace, and which of its instances are meant. */
struct question {
    struct input_settings settings;
    struct selection_query query;
    char *const *paths;
    int path_count;

    /* Set by question_read(). */
    struct selection selection;
    struct input_config config;
    struct tbus_reader_totals totals;
    enum exit_status status;
};

/* --where, --id and --by, for a selection_query. */
extern const struct option_spec question_options[];

/* Runs the first pass. Exits if the trace cannot be read. */
void question_read(struct question *question, struct intern_pool *pool);

/* Why no instance was chosen, with the remedy. Free it. */
char *question_why_none(const struct question *question);

/* Command lines for a shell, about one instance. Free them. `rank` counts from 0. */
char *question_export_command(const struct question *question, const struct instance *instance,
                              size_t rank);
char *question_explain_command(const struct question *question, const struct instance *instance);

#endif
