/* Command lines, from one table that gives both the parsing and --help. Mistakes exit with 2. */
#ifndef COMMON_OPTIONS_H
#define COMMON_OPTIONS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct option_spec {
    const char *name;  /* without the dashes; NULL ends a table */
    const char *value; /* what --help calls its value; NULL for a flag */
    const char *help;
    /* Stores `text` in `target`: one of the option_*() below, or a parser of the command's own. */
    void (*parse)(const struct option_spec *spec, const char *text, void *target);
    size_t offset; /* of the target within its group's settings */
    char letter;   /* the short form, or 0 */
};

struct option_group {
    const struct option_spec *specs; /* NULL ends a list of groups */
    void *settings;
};

struct usage {
    const char *command; /* "tracebus dump" */
    const char *synopsis;
    const char *summary;
    const char *example;
    bool stops_at_operand; /* what follows the first operand is another program's */
    bool takes_globs;      /* so a word with one dash, -h apart, is an operand */
};

/*
 * Parses argv[1...] and serves --help. Moves the operands to argv[0...], ends them with NULL and
 * returns their number.
 */
int options_parse(int argc, char **argv, const struct usage *usage,
                  const struct option_group *groups);

/* Exits with a message that `text` is no value for this option, and what would be. */
_Noreturn void option_refuse(const struct option_spec *spec, const char *text, const char *remedy);

/* Returns `memory`, which a parser made and which, like argv, lasts as long as the process. */
void *option_keep(void *memory);

void option_flag(const struct option_spec *spec, const char *text, void *target);     /* bool */
void option_text(const struct option_spec *spec, const char *text, void *target);     /* char * */
void option_count(const struct option_spec *spec, const char *text, void *target);    /* uint64_t */
void option_size(const struct option_spec *spec, const char *text, void *target);     /* uint64_t */
void option_duration(const struct option_spec *spec, const char *text, void *target); /* int64_t */
/* char *: a filter, to which a repeated option adds. */
void option_globs(const struct option_spec *spec, const char *text, void *target);
/* An int or enum: the place of `text` among the spec's "a|b|c", counted from 1. */
void option_choice(const struct option_spec *spec, const char *text, void *target);

#endif
