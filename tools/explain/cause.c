/* Finds what an instance has more of than a typical one. */
#include "tools/explain/explain.h"

/* A leaf, with where it hangs. */
struct piece {
    const struct node *leaf;
    const struct node *queue; /* the NODE_QUEUED or NODE_PENDING above it, or NULL */
    const struct actor *actor;
    const char *span;
    size_t cause;
};

struct search {
    ARRAY(struct piece) pieces;
    ARRAY(struct cause) causes;
    struct map known; /* the index of each cause, plus one */
    bool compares;
};

/*
 * A pause or a hog strikes wherever the thread happens to be, and a queue is one wait whatever the
 * receiver does. Other time is told apart by its span.
 */
static size_t cause_of(struct search *search, const struct piece *piece)
{
    enum node_kind kind = piece->leaf->kind;
    kind = piece->queue && kind != NODE_GC ? piece->queue->kind : kind;
    bool by_span = kind == NODE_OWN || kind == NODE_RUNNING || kind == NODE_BLOCKED;
    uint64_t who = (uintptr_t)piece->actor << 4 | kind,
             where = by_span ? (uintptr_t)piece->span : 0;
    if (!map_get(&search->known, who, where)) {
        *array_push(&search->causes) = (struct cause){kind, .actor = piece->actor};
        map_put(&search->known, who, where, (void *)search->causes.count);
    }
    return (size_t)map_get(&search->known, who, where) - 1;
}

static void gather(struct search *search, const struct node *node, struct piece place)
{
    if (node->kind == NODE_SPAN) {
        place.span = node->parent ? node->name : NULL;
    } else if (node->actor) {
        place =
            (struct piece){.queue = node->kind == NODE_THREAD ? NULL : node, .actor = node->actor};
    } else {
        place.leaf = node;
        place.cause = cause_of(search, &place);
        *array_push(&search->pieces) = place;
        struct cause *cause = &search->causes.items[place.cause];
        cause->time += node->time;
        cause->typical += node->typical;
    }
    for (const struct node *child = node->first_child; child; child = child->next)
        gather(search, child, place);
}

static int64_t excess(const struct search *search, int64_t time, int64_t typical)
{
    return search->compares ? time - typical : time;
}

static uintptr_t span_of(const struct piece *piece)
{
    return (uintptr_t)piece->span;
}

static uintptr_t name_of(const struct piece *piece)
{
    return (uintptr_t)piece->leaf->name;
}

static uintptr_t state_of(const struct piece *piece)
{
    return piece->leaf->kind;
}

/* The trait that more than half of a cause's time has, or `otherwise`: a weighted majority vote. */
static uintptr_t prevailing(const struct search *search, size_t cause,
                            uintptr_t (*trait)(const struct piece *piece), uintptr_t otherwise)
{
    const struct piece *pieces = search->pieces.items, *end = pieces + search->pieces.count;
    uintptr_t leader = otherwise;
    int64_t lead = 0, total = 0;
    for (const struct piece *piece = pieces; piece < end; piece++) {
        if (piece->cause != cause)
            continue;
        lead += trait(piece) == leader ? piece->leaf->time : -piece->leaf->time;
        leader = lead < 0 ? trait(piece) : leader;
        lead = llabs(lead);
    }
    for (const struct piece *piece = pieces; piece < end; piece++)
        total += piece->cause == cause && trait(piece) == leader ? piece->leaf->time : 0;
    return total > search->causes.items[cause].time / 2 ? leader : otherwise;
}

static struct cause detail(const struct search *search, size_t index)
{
    struct cause cause = search->causes.items[index];
    bool waits = cause.kind == NODE_QUEUED || cause.kind == NODE_PENDING;
    cause.span = (const char *)prevailing(search, index, span_of, 0);
    cause.name = (const char *)prevailing(search, index, name_of, 0);
    cause.meanwhile = waits ? prevailing(search, index, state_of, NODE_OWN) : NODE_OWN;
    for (size_t i = 0; i < search->pieces.count; i++) {
        const struct piece *piece = &search->pieces.items[i];
        const struct node *node = waits ? piece->queue : piece->leaf;
        if (piece->cause == index && (!cause.node || node->time > cause.node->time))
            cause.node = node;
    }
    cause.ahead = cause.kind == NODE_QUEUED && cause.node ? cause.node->count : 0;
    return cause;
}

/* The cause with the greatest excess but `except`, or SIZE_MAX. */
static size_t greatest(const struct search *search, size_t except, int64_t *most)
{
    size_t best = SIZE_MAX;
    *most = 0;
    for (size_t i = 0; i < search->causes.count; i++) {
        const struct cause *cause = &search->causes.items[i];
        if (i != except && excess(search, cause->time, cause->typical) > *most) {
            *most = excess(search, cause->time, cause->typical);
            best = i;
        }
    }
    return best;
}

/* The innermost span that holds most of the delay, as a cause. Its `node` is NULL if none does. */
static struct cause broad_cause(const struct search *search, const struct node *node,
                                const struct actor *actor, int64_t delay)
{
    struct cause cause = {0};
    while (node) {
        actor = node->actor ? node->actor : actor;
        if (node->kind == NODE_SPAN && node->parent)
            cause = (struct cause){NODE_SPAN,   node->time, node->typical,
                                   actor,       node->name, .meanwhile = NODE_OWN,
                                   .node = node};
        for (node = node->first_child; node; node = node->next)
            if ((node->kind == NODE_SPAN || node->kind == NODE_THREAD) &&
                excess(search, node->time, node->typical) > delay / 2)
                break;
    }
    return cause;
}

static void choose(struct explanation *explanation, const struct search *search)
{
    const struct node *root = explanation->slow->tree.root;
    int64_t delay = excess(search, root->time, root->typical), first_share, second_share;
    size_t first = greatest(search, SIZE_MAX, &first_share);
    size_t second = greatest(search, first, &second_share);
    if (first == SIZE_MAX)
        return;
    explanation->causes[explanation->cause_count++] = detail(search, first);
    if (second != SIZE_MAX && second_share >= delay / 4)
        explanation->causes[explanation->cause_count++] = detail(search, second);
    else if (first_share < delay / 2) {
        struct cause broad = broad_cause(search, root, explanation->slow->instance.actor, delay);
        explanation->causes[0] = broad.node ? broad : explanation->causes[0];
        explanation->diffuse = !broad.node;
    }
}

void explain_find_causes(struct explanation *explanation)
{
    const struct pick *pick = explanation->pick;
    const struct node *root = explanation->slow->tree.root;
    explanation->ordinary = !explanation->typical || root->time <= root->typical ||
                            pick->slow.duration - pick->median <= pick->median / 2;
    struct search search = {.compares = !explanation->ordinary};
    gather(&search, root, (struct piece){.actor = pick->slow.actor});
    for (size_t i = 0; i < search.causes.count; i++)
        explanation->totals[search.causes.items[i].kind] += search.causes.items[i].time;
    choose(explanation, &search);
    free(search.pieces.items);
    free(search.causes.items);
    map_free(&search.known);
}
