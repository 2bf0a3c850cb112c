/* The JSON that the page's script draws. report.js declares its types. */
#ifndef TOOLS_REPORT_DATA_H
#define TOOLS_REPORT_DATA_H

#include "tools/explain/words.h"
#include "tools/report/heat.h"

struct report {
    const struct question *question;
    const struct selection *overview; /* NULL if the user gave a name */
    struct tails tails;
    struct heat_maps heat;
    const char *why_empty; /* NULL if there is something to show */
};

/* `detail` is how many parts a tree or a timeline may have. Texts are cut in proportion. */
struct page_writer {
    struct output *out;
    size_t detail;
};

void report_print_data(const struct page_writer *writer, const struct report *report);

/* A comma and a member whose text is cut if it is long. This frees the text. */
void page_print_text(const struct page_writer *writer, const char *key, char *text);

/* The largest parts of a breakdown. `diagnosis` marks the causes; without it labels are general. */
void page_print_tree(const struct page_writer *writer, const struct breakdown *breakdown,
                     const struct diagnosis *diagnosis);

/* Its parts in the order of time, as boxes. */
void page_print_timeline(const struct page_writer *writer, const struct breakdown *breakdown);

#endif
