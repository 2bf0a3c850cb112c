/*
 * A piece is a part of the tree that says what became of some time, such as a queue or a blocked
 * state, with the span and thread above it. Pieces of one class are summed, whichever thread they
 * are on, and the class that grew most is the first link of the cause. If that is a wait for
 * another thread, the pieces beneath it give the next link in the same way. A link, and each of its
 * details, is named only if it holds for most of the time, so that no bystander is.
 */
#include "libanalysis/explain/cause.h"

#include "common/compare.h"
#include "libanalysis/explain/samples.h"

enum {
    CLASSES_WEIGHED = 5,
    MANY_WAITS = 10,
};

/* Equal for time that is comparable. */
struct cause_class {
    uint64_t what, where;
};

struct piece {
    const struct part *part;
    const struct thread_ref *thread;
    const char *span;
    struct cause_class class;
    size_t order; /* in the tree. It decides ties, which the addresses in a class must not. */
};

typedef ARRAY(struct piece) piece_list;

struct class_sum {
    struct cause_class class;
    int64_t time, typical, excess;
    size_t order; /* of its first piece */
};

typedef ARRAY(struct class_sum) class_sum_list;

static int64_t excess_of(const struct part *part, bool compares)
{
    return part->time - (compares ? part->typical : 0);
}

/* A pause or a hog strikes wherever the thread happens to be, and a queue is one wait. */
static struct cause_class class_of(const struct part *part, const char *span)
{
    const struct part_key *key = &part->key;
    uint64_t kind = key->kind == PART_RUNNABLE ? PART_PREEMPTED : key->kind;
    if (kind == PART_BLOCKED && key->place) {
        bool stopped = key->place->wait == WAIT_STOPPED;
        uint64_t function = stopped ? 0 : (uintptr_t)own_function(key->place->stack);
        return (struct cause_class){function << 16 | (key->place->wait + 1) << 8 | kind,
                                    stopped ? 0 : (uintptr_t)span};
    }
    bool awaits = (kind == PART_PENDING || kind == PART_SUSPENDED) && !key->holds;
    bool by_span = awaits || kind == PART_OWN || kind == PART_RUNNING || kind == PART_BLOCKED;
    return (struct cause_class){(uint64_t)awaits << 8 | kind, by_span ? (uintptr_t)span : 0};
}

static bool same_class(struct cause_class a, struct cause_class b)
{
    return a.what == b.what && a.where == b.where;
}

static void gather_pieces(const struct part *parent, struct piece above, piece_list *pieces)
{
    for (const struct part *part = parent->first_child; part; part = part->next) {
        struct piece piece = above;
        piece.part = part;
        if (part->key.kind == PART_SPAN) {
            piece.span = part->key.name;
        } else if (part->key.kind == PART_THREAD) {
            piece.span = same_thread(piece.thread, part->key.thread) ? piece.span : NULL;
            piece.thread = part->key.thread;
        } else {
            piece.class = class_of(part, piece.span);
            piece.order = pieces->count;
            *array_push(pieces) = piece;
            continue;
        }
        gather_pieces(part, piece, pieces);
    }
}

static int by_class(const void *a, const void *b)
{
    const struct piece *left = a, *right = b;
    if (left->class.what != right->class.what)
        return COMPARE(left->class.what, right->class.what);
    if (left->class.where != right->class.where)
        return COMPARE(left->class.where, right->class.where);
    return COMPARE(left->order, right->order);
}

static int greatest_excess_first(const void *a, const void *b)
{
    const struct class_sum *left = a, *right = b;
    return left->excess != right->excess ? COMPARE(right->excess, left->excess)
                                         : COMPARE(left->order, right->order);
}

static class_sum_list sum_by_class(piece_list *pieces, bool compares)
{
    class_sum_list sums = {0};
    if (pieces->count == 0)
        return sums;
    qsort(pieces->items, pieces->count, sizeof *pieces->items, by_class);
    struct class_sum *sum = NULL;
    for (size_t i = 0; i < pieces->count; i++) {
        const struct piece *piece = &pieces->items[i];
        if (!sum || !same_class(sum->class, piece->class)) {
            sum = array_push(&sums);
            *sum = (struct class_sum){.class = piece->class, .order = piece->order};
        }
        sum->time += piece->part->time;
        sum->typical += piece->part->typical;
        sum->excess += excess_of(piece->part, compares);
    }
    qsort(sums.items, sums.count, sizeof *sums.items, greatest_excess_first);
    return sums;
}

static uintptr_t span_of(const struct piece *piece)
{
    return (uintptr_t)piece->span;
}

static uintptr_t name_of(const struct piece *piece)
{
    return (uintptr_t)piece->part->key.name;
}

static uintptr_t other_of(const struct piece *piece)
{
    return (uintptr_t)piece->part->key.thread;
}

static uintptr_t doubt_of(const struct piece *piece)
{
    for (const struct part *part = piece->part; part; part = part->parent)
        if (part->key.doubt)
            return part->key.doubt;
    return DOUBT_NONE;
}

/* The trait that more than half of some pieces' time has, or 0: a weighted majority vote. */
static uintptr_t prevailing(const piece_list *pieces, uintptr_t (*trait)(const struct piece *))
{
    uintptr_t leader = 0;
    int64_t lead = 0, total = 0, support = 0;
    for (size_t i = 0; i < pieces->count; i++) {
        const struct piece *piece = &pieces->items[i];
        lead += trait(piece) == leader ? piece->part->time : -piece->part->time;
        leader = lead < 0 ? trait(piece) : leader;
        lead = llabs(lead);
        total += piece->part->time;
    }
    for (size_t i = 0; i < pieces->count; i++)
        support += trait(&pieces->items[i]) == leader ? pieces->items[i].part->time : 0;
    return support > total / 2 ? leader : 0;
}

static void describe_link(struct cause_link *link, const piece_list *members, bool compares)
{
    const struct piece *largest = members->items;
    part_list parts = {0};
    uint64_t count = 0, typical_count = 0;
    for (size_t i = 0; i < members->count; i++) {
        const struct part *part = *array_push(&parts) = members->items[i].part;
        link->time += part->time;
        link->typical += part->typical;
        count += part->count;
        typical_count += part->typical_count;
        largest = part->time > largest->part->time ? &members->items[i] : largest;
    }
    const struct part_key *key = &largest->part->key;
    link->kind = key->kind;
    link->part = largest->part;
    link->thread = largest->thread;
    link->span = link->time > 0 ? (const char *)prevailing(members, span_of) : largest->span;
    link->name = (const char *)prevailing(members, name_of);
    link->other = key->kind == PART_BLOCKED
                      ? (const struct thread_ref *)prevailing(members, other_of)
                      : key->thread;
    link->holds = key->holds;
    link->ahead = key->kind == PART_QUEUED ? largest->part->count : 0;
    if (key->kind == PART_BLOCKED && count >= MANY_WAITS && count >= 4 * typical_count)
        link->waits = count;
    if (key->kind == PART_RUNNING) {
        samples_describe(link, &parts, compares);
    } else if (key->place) {
        link->place = key->place;
        link->function = key->place->wait == WAIT_STOPPED ? NULL : own_function(key->place->stack);
        link->callee = key->place->wait == WAIT_STOPPED ? NULL : key->place->syscall;
    }
    free(parts.items);
}

/*
 * Adds the innermost span beneath `part` that has more than half of `whole` as a link, if any has.
 */
static bool add_broad_link(struct cause *cause, const struct part *part,
                           const struct thread_ref *thread, int64_t whole, bool compares)
{
    struct cause_link link = {.kind = PART_SPAN};
    while (part) {
        for (part = part->first_child; part; part = part->next)
            if (part_is_location(part) && excess_of(part, compares) > whole / 2)
                break;
        if (part && part->key.kind == PART_THREAD)
            thread = part->key.thread;
        else if (part)
            link = (struct cause_link){PART_SPAN, part->time, part->typical,
                                       part,      thread,     part->key.name};
    }
    if (!link.part)
        return false;
    cause->links[cause->link_count++] = link;
    if (!cause->doubt)
        cause->doubt = doubt_of(&(struct piece){.part = link.part});
    return true;
}

static void add_links(struct cause *cause, const piece_list *pieces, struct cause_class class,
                      bool compares);

/*
 * On a busy machine, long work is stretched by waits for a CPU, and those may be the larger part.
 * If that is so, this returns the place of that work among the sums. Otherwise it returns 0.
 */
static size_t stretched_work(const class_sum_list *sums, int64_t least)
{
    /* A wait of no known kind is no work. */
    if (sums->count < 2 || sums->items[0].class.what != PART_PREEMPTED ||
        sums->items[1].class.what == PART_BLOCKED)
        return 0;
    return sums->items[1].excess >= least && sums->items[1].excess >= sums->items[0].excess / 10;
}

static bool has_one_rival(const piece_list *pieces)
{
    piece_list waits = {0};
    for (size_t i = 0; i < pieces->count; i++)
        if (pieces->items[i].class.what == PART_PREEMPTED)
            *array_push(&waits) = pieces->items[i];
    bool found = prevailing(&waits, name_of);
    free(waits.items);
    return found;
}

/*
 * A function that makes many system calls runs and waits by turns, so no class may have most of the
 * time. If the function has, this returns the place of its wait among the sums, and else SIZE_MAX.
 */
static size_t busy_function_wait(const piece_list *pieces, const class_sum_list *sums,
                                 int64_t whole, bool compares)
{
    const char *function = NULL;
    size_t wait = SIZE_MAX, classes = 0;
    int64_t excess = 0;
    for (size_t i = 0; i < sums->count && i < CLASSES_WEIGHED; i++) {
        const struct class_sum *sum = &sums->items[i];
        whole -= sum->class.what == PART_PREEMPTED && i > 0 ? sum->excess : 0;
        struct cause alone = {.link_count = CAUSE_MAX_LINKS - 1}; /* room for one link */
        add_links(&alone, pieces, sum->class, compares);
        const struct cause_link *link = cause_last_link(&alone);
        if (!link->function || link->other || (function && link->function != function))
            continue;
        function = link->function;
        excess += sum->excess;
        classes++;
        wait = wait == SIZE_MAX && link->kind == PART_BLOCKED ? i : wait;
    }
    bool is_most = classes > 1 && excess > whole / 2;
    return is_most && sums->items[wait == SIZE_MAX ? 0 : wait].excess > excess / 5 ? wait
                                                                                   : SIZE_MAX;
}

/* Adds the class that has most of `whole` among some pieces. Frees them. */
static bool add_prevailing_links(struct cause *cause, piece_list pieces, int64_t whole,
                                 bool compares)
{
    class_sum_list sums = sum_by_class(&pieces, compares);
    size_t best = has_one_rival(&pieces) ? 0 : stretched_work(&sums, 1);
    int64_t excess = sums.count > 0 ? sums.items[best].excess : 0;
    if (sums.count > 1 && sums.items[!best].class.what == PART_PREEMPTED && !has_one_rival(&pieces))
        excess += sums.items[!best].excess;
    size_t wait = busy_function_wait(&pieces, &sums, whole, compares);
    bool found = wait != SIZE_MAX || (excess > 0 && excess > whole / 2);
    best = wait != SIZE_MAX ? wait : best;
    if (found)
        add_links(cause, &pieces, sums.items[best].class, compares);
    free(sums.items);
    free(pieces.items);
    return found;
}

static void add_links(struct cause *cause, const piece_list *pieces, struct cause_class class,
                      bool compares)
{
    piece_list members = {0}, beneath = {0};
    for (size_t i = 0; i < pieces->count; i++)
        if (same_class(pieces->items[i].class, class))
            *array_push(&members) = pieces->items[i];
    if (members.count == 0)
        return;
    struct cause_link *link = &cause->links[cause->link_count++];
    describe_link(link, &members, compares);
    if (!cause->doubt)
        cause->doubt = prevailing(&members, doubt_of);

    bool goes_on = link->other && link->time > link->typical * compares &&
                   cause->link_count < CAUSE_MAX_LINKS &&
                   (link->holds || link->kind == PART_QUEUED || link->kind == PART_BLOCKED);
    int64_t whole = 0;
    for (size_t i = 0; i < members.count && goes_on; i++) {
        const struct part *part = members.items[i].part;
        if (part->time > 0 && !same_thread(part->key.thread, link->other))
            continue;
        gather_pieces(part, (struct piece){.thread = link->other}, &beneath);
        whole += excess_of(part, compares);
    }
    free(members.items);
    if (goes_on && !add_prevailing_links(cause, beneath, whole, compares))
        add_broad_link(cause, link->part, link->other, whole, compares);
}

static enum open_question question_of_wait(const struct cause_link *link,
                                           const struct breakdown *breakdown)
{
    static const bool needs_other[WAIT_COUNT] = {
        [WAIT_MUTEX] = true,     [WAIT_RWLOCK] = true,    [WAIT_LOCK] = true,
        [WAIT_CONDITION] = true, [WAIT_SEMAPHORE] = true, [WAIT_FUTEX] = true,
        [WAIT_THREAD] = true,    [WAIT_CHILD] = true,     [WAIT_POLL] = true,
        [WAIT_SOCKET] = true,    [WAIT_PIPE] = true,      [WAIT_FILE_LOCK] = true,
    };
    if (link->other)
        return QUESTION_NONE;
    if (!link->place)
        return QUESTION_WAIT;
    bool sees_wakers = breakdown->has_tier && breakdown->tier == TIER_PRIVILEGED;
    return needs_other[link->place->wait] && !link->part->key.timed_out && !sees_wakers
               ? QUESTION_WAKER
               : QUESTION_NONE;
}

/* Whether it was idle on a socket, and no thread ended that. */
static bool waits_for_network(const struct cause_link *link)
{
    return link->kind == PART_BLOCKED && link->place && !link->other && !link->span &&
           !link->part->key.timed_out &&
           (link->place->wait == WAIT_SOCKET || link->place->wait == WAIT_POLL);
}

static enum open_question question_of(const struct cause *cause, const struct breakdown *breakdown)
{
    const struct cause_link *last = cause_last_link(cause);
    const struct cause_link *before = cause->link_count > 1 ? last - 1 : NULL;
    bool unexplained = last->kind == PART_OWN || (last->kind == PART_BLOCKED && !last->place);
    if (cause->count > 0 || (before && before->ahead > 1 && last->kind != PART_LOST))
        return QUESTION_NONE;
    if (before && before->kind == PART_QUEUED && unexplained && !last->span)
        return QUESTION_QUEUE;
    if (before && before->kind == PART_QUEUED && waits_for_network(last) &&
        question_of_wait(last, breakdown) == QUESTION_NONE)
        return QUESTION_TRANSIT;
    switch (last->kind) {
    case PART_LOST:
        return QUESTION_LOST;
    case PART_OWN:
        return QUESTION_STATE;
    case PART_RUNNING:
        if (last->function)
            return QUESTION_NONE;
        return last->unsampled && breakdown->has_tier && breakdown->tier == TIER_PERF
                   ? QUESTION_KERNEL
                   : QUESTION_FUNCTION;
    case PART_BLOCKED:
        return question_of_wait(last, breakdown);
    case PART_PREEMPTED:
    case PART_RUNNABLE:
        return last->name ? QUESTION_NONE : QUESTION_RIVAL;
    case PART_PENDING:
    case PART_SUSPENDED:
        return last->holds ? QUESTION_NONE : QUESTION_AWAITED;
    case PART_SPAN:
    case PART_THREAD:
    case PART_QUEUED:
    case PART_THROTTLED:
    case PART_GC:
    case PART_TRACING:
    case PART_SAMPLE:
    case PART_KINDS:
        break;
    }
    return QUESTION_NONE;
}

static void complete(struct cause *cause, const struct breakdown *breakdown)
{
    if (cause->link_count == 0)
        return;
    cause->question = question_of(cause, breakdown);
    for (const struct part *part = cause->links[0].part; part && !cause->overrun;
         part = part->parent)
        cause->overrun = part->overrun;
}

/* The calls of one span, or the visits of one flow, all over the path. */
struct call_sum {
    const struct part *largest;
    const struct thread_ref *thread;
    int64_t time, typical, longest;
    uint64_t count, typical_count;
    bool inside; /* one of them, whose inner calls must not count again */
};

struct call_sums {
    struct map by_name;
    ARRAY(struct call_sum *) in_order; /* of the tree; that of the map depends on addresses */
};

static void sum_calls(const struct part *parent, const struct thread_ref *thread,
                      struct call_sums *sums)
{
    for (const struct part *part = parent->first_child; part; part = part->next) {
        bool queued = part->key.kind == PART_QUEUED;
        if (!part_is_location(part) && !queued)
            continue;
        uintptr_t name = (uintptr_t)part->key.name, flow = (uintptr_t)part->key.flow;
        struct call_sum *sum = map_get(&sums->by_name, name, flow);
        if (!sum) {
            sum = *array_push(&sums->in_order) = xcalloc(1, sizeof *sum);
            map_put(&sums->by_name, name, flow, sum);
        }
        bool was_inside = sum->inside;
        sum->time += was_inside ? 0 : part->time;
        sum->typical += was_inside ? 0 : part->typical;
        if (queued)
            continue;
        const struct thread_ref *own = part->key.thread ? part->key.thread : thread;
        if (!was_inside) {
            sum->count += part->count;
            sum->typical_count += part->typical_count;
            sum->longest = part->longest > sum->longest ? part->longest : sum->longest;
        }
        if (!was_inside && (!sum->largest || part->time > sum->largest->time)) {
            sum->largest = part;
            sum->thread = own;
        }
        sum->inside = true;
        sum_calls(part, own, sums);
        sum->inside = was_inside;
    }
}

/* Whether more calls at the usual speed, and not slower ones, make up most of the delay. */
static bool grew_in_number(const struct call_sum *sum, int64_t delay)
{
    int64_t excess = sum->time - sum->typical;
    if (!sum->largest || (!sum->largest->key.name && !sum->largest->key.flow) ||
        excess <= delay / 2 || sum->count <= sum->typical_count)
        return false;
    if (sum->typical_count == 0)
        return sum->count >= 3 && sum->longest <= sum->time / 2;
    int64_t usual = sum->typical / (int64_t)sum->typical_count;
    int64_t more = (int64_t)(sum->count - sum->typical_count);
    return usual * more >= excess / 2 ||
           (sum->count >= 4 * sum->typical_count && sum->longest <= excess / 3);
}

/* Of two that take about as long, a span is the better answer, and the outer one has the loop. */
static bool names_repeats_better(const struct call_sum *a, const struct call_sum *b)
{
    int64_t lead = (a->time - a->typical) - (b->time - b->typical);
    if (llabs(lead) > b->time / 5)
        return lead > 0;
    const struct part *left = a->largest, *right = b->largest;
    if (!left->key.name != !right->key.name)
        return left->key.name != NULL;
    if (left->depth != right->depth)
        return left->depth < right->depth;
    return lead > 0;
}

static bool find_repeats(struct cause *cause, const struct breakdown *breakdown, int64_t delay)
{
    struct call_sums sums = {0};
    struct call_sum best = {0};
    sum_calls(breakdown->root, breakdown->thread, &sums);
    for (size_t i = 0; i < sums.in_order.count; i++) {
        struct call_sum *sum = sums.in_order.items[i];
        if (grew_in_number(sum, delay) && (!best.largest || names_repeats_better(sum, &best)))
            best = *sum;
        free(sum);
    }
    map_free(&sums.by_name);
    free(sums.in_order.items);
    if (!best.largest)
        return false;
    const struct part *part = best.largest;
    cause->links[cause->link_count++] =
        (struct cause_link){PART_SPAN, best.time, best.typical, part, best.thread, part->key.name};
    cause->count = best.count;
    cause->typical_count = best.typical_count;
    cause->doubt = doubt_of(&(struct piece){.part = part});
    piece_list beneath = {0};
    gather_pieces(part, (struct piece){.thread = best.thread, .span = part->key.name}, &beneath);
    add_prevailing_links(cause, beneath, excess_of(part, true), true);
    return true;
}

static piece_list pieces_of(const struct breakdown *breakdown)
{
    piece_list pieces = {0};
    gather_pieces(breakdown->root, (struct piece){.thread = breakdown->thread}, &pieces);
    return pieces;
}

void diagnose(struct diagnosis *diagnosis, const struct breakdown *breakdown, bool compares)
{
    *diagnosis = (struct diagnosis){0};
    struct cause *first = diagnosis->causes;
    int64_t delay = excess_of(breakdown->root, compares);
    piece_list pieces = pieces_of(breakdown);
    class_sum_list sums = sum_by_class(&pieces, compares);
    if (sums.count > 0 && sums.items[0].excess > 0) {
        size_t stretched = compares ? stretched_work(&sums, breakdown->root->typical) : 0;
        bool has_second = stretched || (sums.count > 1 && sums.items[1].excess >= delay / 4);
        size_t leader = stretched && !has_one_rival(&pieces);
        bool spread = !has_second && sums.items[0].excess < delay / 2;
        size_t second = !leader, wait = busy_function_wait(&pieces, &sums, delay, compares);
        if (wait != SIZE_MAX && wait != leader) {
            second = leader;
            leader = wait;
            has_second = true;
        }
        spread &= wait == SIZE_MAX;
        diagnosis->cause_count = 1;
        if (!(compares && find_repeats(first, breakdown, delay)) &&
            !(spread &&
              add_broad_link(first, breakdown->root, breakdown->thread, delay, compares))) {
            diagnosis->diffuse = spread;
            diagnosis->cause_count += has_second;
            for (size_t i = 0; i < diagnosis->cause_count; i++)
                add_links(&diagnosis->causes[i], &pieces, sums.items[i ? second : leader].class,
                          compares);
        }
    }
    for (size_t i = 0; i < diagnosis->cause_count; i++)
        complete(&diagnosis->causes[i], breakdown);
    free(sums.items);
    free(pieces.items);
}

cause_list causes_of_change(const struct breakdown *breakdown, int64_t least)
{
    cause_list causes = {0};
    piece_list pieces = pieces_of(breakdown);
    class_sum_list sums = sum_by_class(&pieces, true);
    for (size_t i = 0; i < sums.count; i++) {
        if (llabs(sums.items[i].excess) < least)
            continue;
        struct cause *cause = array_push(&causes);
        *cause = (struct cause){0};
        add_links(cause, &pieces, sums.items[i].class, true);
        complete(cause, breakdown);
    }
    free(sums.items);
    free(pieces.items);
    return causes;
}
