/* Counts instances by when they began and how long they took, in a grid of fixed size. */
#ifndef TOOLS_REPORT_HEAT_H
#define TOOLS_REPORT_HEAT_H

#include "tools/explain/question.h"
#include "tools/output.h"

enum {
    HEAT_COLUMNS = 80,
    HEAT_ROWS_PER_OCTAVE = 4,
    HEAT_ROWS = 64 * HEAT_ROWS_PER_OCTAVE,
};

/* Empty when zeroed but for `question`, whose window the columns divide. */
struct heat_maps {
    const struct question *question;
    struct map grids[MOST_SHARES]; /* by population */
    bool lossy[HEAT_COLUMNS];
};

/* The callbacks of a selection_query, whose context is the heat maps. */
void heat_maps_count(void *context, size_t share, const struct instance *instance);
void heat_maps_note_loss(void *context, const struct tbus_event *loss);

/* A JSON object with the cells and rows that are not empty, and the columns that have losses. */
void heat_maps_print(struct output *out, const struct heat_maps *maps,
                     const struct population *population);
void heat_maps_free(struct heat_maps *maps);

#endif
