/*
 * The modules that a trace mentions, each once whichever processes ran it, and the places in them.
 */
#ifndef LIBSYMBOLS_MODULES_H
#define LIBSYMBOLS_MODULES_H

#include "common/buffer.h"
#include "libsymbols/binary.h"

/* The frames at one address. */
struct place {
    size_t count;
    struct code_frame frames[];
};

struct module;

/* Zeroed but for the first three members, it is empty. */
struct modules {
    struct symbol_folders folders;
    void (*warn)(void *context, const char *message); /* may be NULL */
    void *context;
    struct map builds, places, texts;
};

/* The build's path and id must outlive `modules`. */
struct module *modules_add(struct modules *modules, const struct build *build);

/* Whether they are one build, even if it ran under two paths. */
bool modules_are_alike(const struct module *a, const struct module *b);

/*
 * Opens the module's files if need be, and warns once if they are lacking. With `may_be_stripped`,
 * a binary that is there and merely has no symbols is no cause for a warning.
 */
const struct place *modules_place(struct modules *modules, struct module *module, uint32_t offset,
                                  bool may_be_stripped);

/* A place that is in no module: generated code with a name, or else its address as text. */
const struct place *modules_place_outside(struct modules *modules, const char *text, bool named);

/* The frames of a symbol annotation, in both directions. Malformed ones are ignored. */
void place_encode(const struct place *place, struct buffer *out);
void modules_decode_place(struct modules *modules, struct module *module, uint32_t offset,
                          const uint8_t *data, size_t size);

void modules_free(struct modules *modules);

#endif
