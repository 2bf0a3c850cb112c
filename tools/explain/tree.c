/* Where an instance's time went, summed by call path. */
#include "tools/explain/explain.h"

const char *node_kind_name(enum node_kind kind)
{
    static const char *const names[NODE_KINDS] = {"span", "thread",  "queued",  "pending",
                                                  "own",  "running", "blocked", "preempted",
                                                  "gc",   "lost"};
    return names[kind];
}

void tree_start(struct tree *tree, const char *name)
{
    *tree = (struct tree){.root = xcalloc(1, sizeof *tree->root)};
    *tree->root = (struct node){.kind = NODE_SPAN, .name = name, .count = 1};
}

struct node *tree_child(struct tree *tree, struct node *parent, enum node_kind kind,
                        const char *name, const struct actor *actor)
{
    uint64_t place = (uintptr_t)parent + kind, label = actor ? (uintptr_t)actor : (uintptr_t)name;
    struct node *child = map_get(&tree->children, place, label);
    if (child)
        return child;
    if (kind == NODE_SPAN &&
        (tree->children.count >= EXPLAIN_MAX_NODES || parent->depth >= EXPLAIN_MAX_DEPTH)) {
        tree->pruned = true;
        return parent;
    }
    child = xcalloc(1, sizeof *child);
    *child = (struct node){kind,  parent->depth + 1, name,
                           actor, .parent = parent,  .next = parent->first_child};
    parent->first_child = child;
    map_put(&tree->children, place, label, child);
    return child;
}

static int longest_first(const void *left, const void *right)
{
    const struct node *a = *(struct node *const *)left, *b = *(struct node *const *)right;
    if (a->time != b->time)
        return a->time > b->time ? -1 : 1;
    return (a->typical < b->typical) - (a->typical > b->typical);
}

static void sort_children(struct node *node)
{
    ARRAY(struct node *) children = {0};
    for (struct node *child = node->first_child; child; child = child->next)
        *array_push(&children) = child;
    if (children.count > 0)
        qsort(children.items, children.count, sizeof(struct node *), longest_first);
    node->first_child = NULL;
    while (children.count > 0) {
        struct node *child = children.items[--children.count];
        child->next = node->first_child;
        node->first_child = child;
    }
    free(children.items);
}

static void sum(struct node *node)
{
    if (node_is_leaf(node))
        return;
    node->time = node->typical = 0;
    for (struct node *child = node->first_child; child; child = child->next) {
        sum(child);
        node->time += child->time;
        node->typical += child->typical;
    }
    sort_children(node);
}

void tree_sum(struct tree *tree)
{
    sum(tree->root);
}

/* Another thread of the same program may have served the typical instance. */
static const struct actor *counterpart(const struct node *parent, const struct node *typical)
{
    const struct actor *alike = NULL;
    for (const struct node *child = parent->first_child; child; child = child->next) {
        if (child->kind != typical->kind ||
            child->actor->process_name != typical->actor->process_name)
            continue;
        if (child->actor == typical->actor)
            return child->actor;
        if (!alike && child->typical_count == 0 && child->typical == 0)
            alike = child->actor;
    }
    return alike ? alike : typical->actor;
}

static void compare(struct tree *tree, struct node *node, const struct node *typical)
{
    for (const struct node *other = typical->first_child; other; other = other->next) {
        const struct actor *actor = other->actor ? counterpart(node, other) : NULL;
        struct node *child = tree_child(tree, node, other->kind, other->name, actor);
        child->typical += other->time;
        child->typical_count += child != node ? other->count : 0;
        compare(tree, child, other);
    }
}

void tree_compare(struct tree *tree, const struct tree *typical)
{
    tree->root->typical_count = 1;
    compare(tree, tree->root, typical->root);
    tree_sum(tree);
}

void tree_free(struct tree *tree)
{
    map_for_each (entry, &tree->children)
        free(entry->value);
    map_free(&tree->children);
    free(tree->root);
}
