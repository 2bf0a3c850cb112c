/*
 * Folded stacks from the self time of spans. The trees grow from their leaves, because a backdated
 * span is read after the spans within it.
 */
#include <xxhash.h>

#include "libanalysis/spans.h"
#include "tools/export/folded_stacks.h"

enum {
    RECENT_SPANS = 512 /* at least this many are kept apart, in case a backdated span holds some */
};

/* Frames of our own, for time that is not known to be a span's. No site has such a key. */
static const struct flame events_lost = {"[events lost]", UINT64_MAX};
static const struct flame no_begin = {"[no begin]", UINT64_MAX - 1};

/* A span that has closed, and has no parent yet. */
struct subtree {
    struct flame *flame;
    int64_t start, end;
    size_t spans; /* in its tree; 0 once it is no longer recent */
};

/* What has happened directly within an open span, or on a thread outside any. */
struct children {
    ARRAY(struct subtree) subtrees; /* in the order of closing */
    size_t older;                   /* how many of them, from the first, are no longer recent */
    struct map firsts;              /* those, by name */
    size_t spans;
    bool lost;
};

struct folded {
    struct flame *root;
    struct flame *stacks; /* of stack events, in case there is no span */
    struct input *input;
    bool any_span, any_stack;
    ARRAY(struct children) threads; /* by slot */
};

static struct children *children_of(struct folded *folded, const struct span *parent,
                                    const struct timeline_thread *thread)
{
    return parent ? parent->user : array_at(&folded->threads, thread->slot);
}

/* Bounds the memory: each older subtree joins the first of its name, and will share its parent. */
static void merge_older_subtrees(struct children *children)
{
    size_t kept = children->older;
    for (size_t i = kept; i < children->subtrees.count; i++) {
        struct subtree subtree = children->subtrees.items[i];
        if (children->spans > RECENT_SPANS) {
            children->spans -= subtree.spans;
            subtree.spans = 0;
            struct flame *first = map_get(&children->firsts, subtree.flame->key, 0);
            if (first) {
                flame_merge(first, subtree.flame);
                continue;
            }
            map_put(&children->firsts, subtree.flame->key, 0, subtree.flame);
            children->older++;
        }
        children->subtrees.items[kept++] = subtree;
    }
    children->subtrees.count = kept;
}

static void add_subtree(struct children *children, struct subtree subtree)
{
    if (children->spans > 2 * RECENT_SPANS)
        merge_older_subtrees(children);
    *array_push(&children->subtrees) = subtree;
    children->spans += subtree.spans;
}

static bool can_adopt(const struct subtree *subtree)
{
    return subtree->flame->height < FLAME_MAX_HEIGHT;
}

static void adopt(struct subtree *parent, const struct subtree *child)
{
    flame_adopt(parent->flame, child->flame);
    parent->spans += child->spans;
}

static void adopt_those_within(struct subtree *parent, struct children *children)
{
    struct subtree *subtrees = children->subtrees.items;
    size_t kept = children->subtrees.count;
    while (kept > 0 && subtrees[kept - 1].end > parent->start)
        kept--;
    for (size_t i = kept, older = children->older; i < children->subtrees.count; i++) {
        if (subtrees[i].start >= parent->start && subtrees[i].end <= parent->end &&
            can_adopt(&subtrees[i])) {
            children->spans -= subtrees[i].spans;
            if (i < older) {
                map_remove(&children->firsts, subtrees[i].flame->key, 0);
                children->older--;
            }
            adopt(parent, &subtrees[i]);
        } else {
            subtrees[kept++] = subtrees[i];
        }
    }
    children->subtrees.count = kept;
}

static void move_weight_below(struct flame *flame, const struct flame *doubt)
{
    flame_adopt(flame, flame_new(doubt->name, doubt->key, flame->weight ? flame->weight : 1));
    flame->weight = 0;
}

static void adopt_all(struct subtree *parent, struct children *own, struct children *siblings)
{
    for (size_t i = 0; i < own->subtrees.count; i++) {
        if (can_adopt(&own->subtrees.items[i]))
            adopt(parent, &own->subtrees.items[i]);
        else
            add_subtree(siblings, own->subtrees.items[i]);
    }
    if (own->lost)
        move_weight_below(parent->flame, &events_lost);
    free(own->subtrees.items);
    map_free(&own->firsts);
    free(own);
}

static void opened(void *context, struct span *span, const struct tbus_event *begin)
{
    if (span->type == SPAN_NESTED)
        span->user = xcalloc(1, sizeof(struct children));
}

static struct flame *process_flame(const struct timeline_thread *thread)
{
    const char *name = thread->info.process->name;
    return flame_new(name, XXH3_64bits(name, strlen(name)), 0);
}

static void adopt_rest(struct folded *folded, const struct timeline_thread *thread,
                       struct children *children)
{
    struct flame *process = process_flame(thread);
    for (size_t i = 0; i < children->subtrees.count; i++)
        flame_adopt(process, children->subtrees.items[i].flame);
    if (children->lost)
        move_weight_below(process, &events_lost);
    flame_adopt(folded->root, process);
    free(children->subtrees.items);
    map_free(&children->firsts);
    *children = (struct children){0};
}

static void closed(void *context, struct span *span, const struct tbus_event *end)
{
    if (span->type != SPAN_NESTED && span->type != SPAN_BACKDATED)
        return;
    const struct timeline_site *site = span->site;
    ((struct folded *)context)->any_span = true;
    /* A task's outermost span may close when the thread that began it is gone. */
    struct children of_task = {0};
    bool tops_task = span->task && !span->parent;
    struct children *siblings =
        tops_task ? &of_task : children_of(context, span->parent, span->thread);
    struct subtree subtree = {flame_new(site->info.name, site->name_index, (uint64_t)span->self),
                              span->start, span->end, .spans = 1};
    if (span->type == SPAN_NESTED)
        adopt_all(&subtree, span->user, siblings);
    else
        adopt_those_within(&subtree, siblings);
    if (span->flaws & SPAN_NO_BEGIN)
        move_weight_below(subtree.flame, &no_begin);
    add_subtree(siblings, subtree);
    if (tops_task)
        adopt_rest(context, span->thread, &of_task);
}

static void note_event(void *context, const struct tbus_event *event, const struct span *inside)
{
    struct folded *folded = context;
    if (event->kind == TBUS_KIND_STACK)
        folded->any_stack = true;
    if (event->kind == TBUS_KIND_STACK && !folded->any_span)
        fold_stack(folded->stacks, folded->input, event);
    if (loses_events(event))
        children_of(context, inside, timeline_thread(event))->lost = true;
}

static void thread_ended(void *context, const struct timeline_thread *thread)
{
    struct folded *folded = context;
    adopt_rest(folded, thread, children_of(folded, NULL, thread));
}

static void fold_spans(struct input *input, struct output *out)
{
    struct folded folded = {flame_new("", 0, 0), flame_new("", 0, 0), input};
    spans_run(input, &(struct span_consumer){.context = &folded,
                                             .opened = opened,
                                             .closed = closed,
                                             .event = note_event,
                                             .thread_ended = thread_ended});
    bool of_stacks = folded.any_stack && !folded.any_span;
    flame_write(of_stacks ? folded.stacks : folded.root, out);
    flame_free(of_stacks ? folded.root : folded.stacks);
    if (out->written == 0 && out->at == out->start)
        say("no span to fold; a flame graph needs TBUS_SCOPE, TBUS_BEGIN, TBUS_SPAN, TBUS_STACK or "
            "traced functions");
    else if (folded.any_stack && folded.any_span)
        say("folded the spans; add --stacks to fold the stack events instead");
    free(folded.threads.items);
}

void export_folded(struct input *input, struct output *out, const struct export_choices *choices)
{
    if (choices->on_cpu || choices->off_cpu)
        export_folded_time(input, out, choices->on_cpu, choices->off_cpu);
    else if (choices->stacks)
        export_folded_stacks(input, out);
    else
        fold_spans(input, out);
}
