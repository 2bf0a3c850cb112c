/* The names that one process gave to generated code, over time. Empty when zeroed. */
#ifndef LIBSYMBOLS_CODE_NAMES_H
#define LIBSYMBOLS_CODE_NAMES_H

#include "common/code.h"
#include "common/map.h"

struct code_names {
    uint64_t scales;  /* a bit for each power of two that some range's size rounds up to */
    struct map cells; /* by scale and start >> scale: the namings that start there */
};

/* `name` must outlive `names`. */
void code_names_add(struct code_names *names, const struct tbus_code_name_annotation *range,
                    const char *name);

/* The name that held at that moment, or NULL. */
const char *code_names_find(struct code_names *names, uint64_t id, uint64_t ticks);

/* Whether that address has a name at any time. */
bool code_names_cover(struct code_names *names, uint64_t id);

void code_names_free(struct code_names *names);

#endif
