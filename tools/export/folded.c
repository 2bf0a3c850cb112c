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
struct orphan {
    struct flame *flame;
    int64_t start, end;
    size_t spans; /* in its tree; 0 once it is no longer recent */
};

/* What has happened directly within an open span, or on a thread outside any. */
struct brood {
    ARRAY(struct orphan) orphans; /* in the order of closing */
    size_t spans;
    bool lost;
};

struct folded {
    struct flame *root;
    struct flame *stacks; /* of stack events, in case there is no span */
    struct input *input;
    bool any_span, any_stack;
    ARRAY(struct brood) threads; /* by slot */
};

static struct brood *brood_of(struct folded *folded, const struct span *parent,
                              const struct timeline_thread *thread)
{
    return parent ? parent->user : array_at(&folded->threads, thread->slot);
}

/* Bounds the memory: each older orphan joins the first of its name, and will share its parent. */
static void merge_older_orphans(struct brood *brood)
{
    struct map firsts = {0};
    size_t kept = 0;
    for (size_t i = 0; i < brood->orphans.count; i++) {
        struct orphan orphan = brood->orphans.items[i];
        if (brood->spans > RECENT_SPANS) {
            brood->spans -= orphan.spans;
            orphan.spans = 0;
            struct flame *first = map_get(&firsts, orphan.flame->key, 0);
            if (first) {
                flame_merge(first, orphan.flame);
                continue;
            }
            map_put(&firsts, orphan.flame->key, 0, orphan.flame);
        }
        brood->orphans.items[kept++] = orphan;
    }
    brood->orphans.count = kept;
    map_free(&firsts);
}

static void add_orphan(struct brood *brood, struct orphan orphan)
{
    if (brood->spans > 2 * RECENT_SPANS)
        merge_older_orphans(brood);
    *array_push(&brood->orphans) = orphan;
    brood->spans += orphan.spans;
}

static bool can_adopt(const struct orphan *orphan)
{
    return orphan->flame->height < FLAME_MAX_HEIGHT;
}

static void adopt(struct orphan *parent, const struct orphan *child)
{
    flame_adopt(parent->flame, child->flame);
    parent->spans += child->spans;
}

static void adopt_those_within(struct orphan *parent, struct brood *brood)
{
    struct orphan *orphans = brood->orphans.items;
    size_t kept = brood->orphans.count;
    while (kept > 0 && orphans[kept - 1].end > parent->start)
        kept--;
    for (size_t i = kept; i < brood->orphans.count; i++) {
        if (orphans[i].start >= parent->start && orphans[i].end <= parent->end &&
            can_adopt(&orphans[i])) {
            brood->spans -= orphans[i].spans;
            adopt(parent, &orphans[i]);
        } else {
            orphans[kept++] = orphans[i];
        }
    }
    brood->orphans.count = kept;
}

static void move_weight_below(struct flame *flame, const struct flame *doubt)
{
    flame_adopt(flame, flame_new(doubt->name, doubt->key, flame->weight ? flame->weight : 1));
    flame->weight = 0;
}

static void adopt_all(struct orphan *parent, struct brood *own, struct brood *siblings)
{
    for (size_t i = 0; i < own->orphans.count; i++) {
        if (can_adopt(&own->orphans.items[i]))
            adopt(parent, &own->orphans.items[i]);
        else
            add_orphan(siblings, own->orphans.items[i]);
    }
    if (own->lost)
        move_weight_below(parent->flame, &events_lost);
    free(own->orphans.items);
    free(own);
}

static void opened(void *context, struct span *span, const struct tbus_event *begin)
{
    if (span->type == SPAN_NESTED)
        span->user = xcalloc(1, sizeof(struct brood));
}

static struct flame *process_flame(const struct timeline_thread *thread)
{
    const char *name = thread->info.process->name;
    return flame_new(name, XXH3_64bits(name, strlen(name)), 0);
}

static void adopt_rest(struct folded *folded, const struct timeline_thread *thread,
                       struct brood *brood)
{
    struct flame *process = process_flame(thread);
    for (size_t i = 0; i < brood->orphans.count; i++)
        flame_adopt(process, brood->orphans.items[i].flame);
    if (brood->lost)
        move_weight_below(process, &events_lost);
    flame_adopt(folded->root, process);
    free(brood->orphans.items);
    *brood = (struct brood){0};
}

static void closed(void *context, struct span *span, const struct tbus_event *end)
{
    if (span->type != SPAN_NESTED && span->type != SPAN_BACKDATED)
        return;
    const struct timeline_site *site = span->site;
    ((struct folded *)context)->any_span = true;
    /* A task's outermost span may close when the thread that began it is gone. */
    struct brood of_task = {0};
    bool tops_task = span->task && !span->parent;
    struct brood *siblings = tops_task ? &of_task : brood_of(context, span->parent, span->thread);
    struct orphan orphan = {flame_new(site->info.name, site->name_index, (uint64_t)span->self),
                            span->start, span->end, .spans = 1};
    if (span->type == SPAN_NESTED)
        adopt_all(&orphan, span->user, siblings);
    else
        adopt_those_within(&orphan, siblings);
    if (span->flaws & SPAN_NO_BEGIN)
        move_weight_below(orphan.flame, &no_begin);
    add_orphan(siblings, orphan);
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
    if (event->kind == TBUS_KIND_LOST && !timeline_loses_evidence(event))
        brood_of(context, inside, timeline_thread(event))->lost = true;
}

static void thread_ended(void *context, const struct timeline_thread *thread)
{
    struct folded *folded = context;
    adopt_rest(folded, thread, brood_of(folded, NULL, thread));
}

void export_folded(struct input *input, struct output *out)
{
    struct folded folded = {flame_new("", 0, 0), flame_new("", 0, 0), input};
    spans_run(input,
              &(struct span_consumer){&folded, opened, NULL, closed, note_event, thread_ended});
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
