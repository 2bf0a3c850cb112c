/* What dump.c shares with its formats. Whatever is equal for many events is formatted once. */
#ifndef TOOLS_DUMP_DUMP_H
#define TOOLS_DUMP_DUMP_H

#include "libsegment/reader/timeline.h"
#include "tools/output.h"
#include "tools/stack_text.h"
#include "tools/thread_labels.h"

struct thread_labels {
    struct label ids, names;
};

struct site_labels {
    struct label title; /* the kind and the name */
    struct label *keys; /* what comes before each field's value */
};

struct line {
    const struct tbus_event *event;
    const struct thread_labels *thread;
    const struct site_labels *site;
    const struct stack *stack; /* of a stack event */
};

struct dump {
    struct output out;
    const struct tbus_reader_totals *totals;
    const struct tbus_reader *sequence; /* with --sequence: knows where the event was stored */
    void *state;                        /* the format's */
};

struct dump_format {
    void (*start)(struct dump *dump); /* this and `finish` may be NULL */
    void (*label_thread)(struct dump *dump, const struct tbus_thread *thread,
                         struct thread_labels *labels);
    void (*label_site)(struct dump *dump, const struct tbus_event *event,
                       struct site_labels *labels);
    /* `at` has room for the labels, the values of the operands and fields, and LINE_ROOM more. */
    char *(*put_line)(struct dump *dump, char *at, const struct line *line);
    void (*finish)(struct dump *dump);
};

enum {
    LINE_ROOM = 1024
};

extern const struct dump_format dump_text, dump_jsonl, dump_csv;

/* An event's fields as a JSON object, which CSV also uses. */
void label_json_keys(const struct tbus_site_info *site, struct label *keys);
char *put_json_fields(char *at, const struct line *line, bool *any_cut);

#endif
