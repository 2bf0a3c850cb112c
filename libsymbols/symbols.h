/* Turns the code ids in events into functions, files and lines. */
#ifndef LIBSYMBOLS_SYMBOLS_H
#define LIBSYMBOLS_SYMBOLS_H

#include "libsegment/reader/timeline.h"
#include "libsymbols/frame.h"

/* The folder within a trace's in which a recording keeps files that no path leads to. */
#define KEPT_BINARIES "binaries"

struct symbols;

struct symbols_options {
    const char *const *folders; /* where else to look for binaries; must outlive the symbols */
    size_t folder_count;
    /* Hears once of each binary or debug information that is missing or unreadable. May be NULL. */
    void (*warn)(void *context, const char *message);
    void *context;
    bool stacks_may_be_stripped; /* the caller says so itself, for the few stacks that it shows */
};

/* The result is for one thread at a time. */
struct symbols *symbols_open(struct tbus_reader *reader, const struct symbols_options *options);

/* Makes a traced function's event an ordinary one, which is valid until the next call. */
const struct tbus_event *symbols_name_event(struct symbols *symbols,
                                            const struct tbus_event *event);

/* The frames of a stack event, valid until the next call. */
const struct stack *symbols_stack(struct symbols *symbols, const struct tbus_event *event);

/* Adds to the annotations of the event's process whatever its names would need binaries for. */
void symbols_embed(struct symbols *symbols, const struct tbus_event *event);

void symbols_free(struct symbols *symbols);

#endif
