/* The line table of one compilation unit. Empty when zeroed. */
#ifndef LIBSYMBOLS_LINES_H
#define LIBSYMBOLS_LINES_H

#include "libsymbols/ranges.h"

struct line_row {
    uint64_t address;
    uint32_t file; /* an index for dwarf_filesrc() */
    uint32_t line;
};

struct line_table {
    range_list sequences;
    ARRAY(struct line_row) rows;
};

/* Returns false if the table is damaged. The sequences before the damage are kept. */
bool line_table_read(struct line_table *table, Dwarf_Die *unit);

/* The row that covers the address, or NULL. */
const struct line_row *line_table_find(const struct line_table *table, uint64_t address);

void line_table_free(struct line_table *table);

#endif
