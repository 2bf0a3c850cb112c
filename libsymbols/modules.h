/* The modules that a trace mentions, each once whichever processes ran it, and the places in them.
 */
#ifndef LIBSYMBOLS_MODULES_H
#define LIBSYMBOLS_MODULES_H

#include "common/buffer.h"
#include "libsymbols/binary.h"

/* The frames at one address. */
struct place {
    bool from_symbols; /* it has more to say than the address does */
    size_t count;
    struct code_frame frames[];
};

struct module;

/* Zeroed but for the folders, it is empty. */
struct modules {
    struct symbol_folders folders;
    bool quiet;
    struct map builds, places, texts;
};

/* The build's path and id must outlive `modules`. */
struct module *modules_add(struct modules *modules, const struct build *build);

/* Whether they are one build, even if it ran under two paths. */
bool modules_are_alike(const struct module *a, const struct module *b);

/* Opens the module's files if need be, and says once if they are lacking. */
const struct place *modules_place(struct modules *modules, struct module *module, uint32_t offset);

/* A place that is in no module, and has nothing but a name. */
const struct place *modules_place_named(struct modules *modules, const char *name);

/* The frames of a symbol annotation, in both directions. Malformed ones are ignored. */
void place_encode(const struct place *place, struct buffer *out);
void modules_decode_place(struct modules *modules, struct module *module, uint32_t offset,
                          const uint8_t *data, size_t size);

void modules_free(struct modules *modules);

#endif
