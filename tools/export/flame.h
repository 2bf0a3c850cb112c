/* A flame graph: a tree of named frames with weights, and its text as folded stacks. */
#ifndef TOOLS_EXPORT_FLAME_H
#define TOOLS_EXPORT_FLAME_H

#include "common/map.h"
#include "tools/output.h"

enum {
    FLAME_MAX_HEIGHT = 10000 /* callers keep trees below this, as the functions here recurse */
};

struct flame {
    const char *name; /* outlives the tree */
    uint64_t key;     /* equal for equal names */
    uint64_t weight;  /* without that of its children */
    uint32_t height;
    struct map children; /* by key */
};

struct flame *flame_new(const char *name, uint64_t key, uint64_t weight);

/* The child of that name, which is added if need be. Its key is the hash of its name. */
struct flame *flame_child(struct flame *parent, const char *name);

/* Each of these consumes the second tree. */
void flame_merge(struct flame *into, struct flame *same_name);
void flame_adopt(struct flame *parent, struct flame *child);

/* Writes a line for each frame with weight, sorted by name and without the root. Frees the tree. */
void flame_write(struct flame *root, struct output *out);

void flame_free(struct flame *flame);

#endif
