/*
 * The function to name is the innermost of the user's own that is on the stack for most of the
 * excess time. If a slow function calls ten others, that is the slow function and none of the ten.
 */
#include "libanalysis/explain/samples.h"

enum {
    FEWEST_SAMPLES = 3, /* to name anything */
    MOST_PERCENT = 60,
};

struct tally {
    int64_t excess;
    double depth; /* its distance from the innermost frame, weighted by time */
    int64_t time;
    const struct part *last; /* that was counted, as a recursive function counts once */
    size_t order;            /* of its first sample. It decides ties, which addresses must not. */
};

static int64_t excess_of(const struct part *part, bool compares)
{
    return part->time - (compares ? part->typical : 0);
}

static bool is_most(int64_t part, int64_t whole)
{
    return part > 0 && part >= whole / 100 * MOST_PERCENT;
}

static void count(struct map *tallies, uint64_t key, const struct part *sample, uint32_t depth,
                  bool compares)
{
    struct tally *tally = map_get(tallies, key, 0);
    if (!tally) {
        map_put(tallies, key, 0, tally = xcalloc(1, sizeof *tally));
        tally->order = tallies->count;
    }
    if (tally->last == sample)
        return;
    tally->last = sample;
    tally->excess += excess_of(sample, compares);
    tally->time += sample->time;
    tally->depth += (double)depth * (double)sample->time;
}

/* The least deep key that has most of `whole`, or 0. Empties the map. */
static uint64_t winner(struct map *tallies, int64_t whole)
{
    uint64_t best = 0;
    double least = 0;
    size_t order = 0;
    map_for_each (entry, tallies) {
        struct tally *tally = entry->value;
        double depth = tally->depth / (double)tally->time;
        if (is_most(tally->excess, whole) &&
            (!best || depth < least || (depth == least && tally->order < order))) {
            best = entry->key[0];
            least = depth;
            order = tally->order;
        }
        free(tally);
    }
    map_free(tallies);
    return best;
}

static bool passes_through(const struct call_stack *stack, const char *function)
{
    for (uint32_t i = 0; stack && i < stack->count; i++)
        if (stack->frames[i].function == function)
            return true;
    return !function;
}

/* Returns the excess time that has no sample. */
static int64_t gather_samples(const part_list *running, bool compares, part_list *samples)
{
    int64_t unsampled = 0;
    for (size_t i = 0; i < running->count; i++) {
        const struct part *sample = running->items[i]->first_child;
        if (!sample)
            unsampled += excess_of(running->items[i], compares);
        for (; sample; sample = sample->next) {
            if (sample->key.place)
                *array_push(samples) = sample;
            else
                unsampled += excess_of(sample, compares);
        }
    }
    return unsampled;
}

static void name_code(struct cause_link *link, const part_list *samples, int64_t whole,
                      bool compares)
{
    struct map functions = {0}, addresses = {0}, callees = {0}, modes = {0};
    for (size_t i = 0; i < samples->count; i++) {
        const struct part *sample = samples->items[i];
        const struct code_place *place = sample->key.place;
        const struct call_stack *stack = place->stack;
        for (uint32_t depth = stack ? stack->own : 0; stack && depth < stack->count; depth++)
            if (stack->frames[depth].is_own)
                count(stack->frames[depth].named ? &functions : &addresses,
                      (uintptr_t)stack->frames[depth].function, sample, depth, compares);
        count(&modes, place->mode + 1, sample, place->mode == MODE_INTERRUPT, compares);
    }
    const char *address = (const char *)winner(&addresses, whole);
    link->function = (const char *)winner(&functions, whole);
    link->function = link->function ? link->function : address;
    for (size_t i = 0; i < samples->count; i++) {
        const struct code_place *place = samples->items[i]->key.place;
        const char *callee =
            place->syscall ? place->syscall : library_callee(place->stack, link->function);
        if (callee)
            count(&callees, (uintptr_t)callee, samples->items[i], 0, compares);
    }
    link->callee = (const char *)winner(&callees, whole);
    uint64_t mode = winner(&modes, whole);
    link->mode = mode ? (enum evidence_mode)(mode - 1) : MODE_USER;
}

void samples_describe(struct cause_link *link, const part_list *running, bool compares)
{
    part_list samples = {0};
    int64_t whole = link->time - (compares ? link->typical : 0), most = 0;
    int64_t unsampled = gather_samples(running, compares, &samples);
    int64_t interrupted = 0;
    for (size_t i = 0; i < samples.count; i++) {
        if (samples.items[i]->key.place->mode == MODE_INTERRUPT)
            interrupted += excess_of(samples.items[i], compares);
        link->samples += samples.items[i]->count;
        link->faults += samples.items[i]->faults;
    }
    link->mode = MODE_USER;
    link->unsampled = is_most(unsampled, whole);
    /* Interrupts have no stack. Unless they took nearly all of it, the rest of the time decides. */
    if (interrupted > 0 && interrupted < whole - whole / 4)
        whole -= interrupted;
    if (link->samples + link->faults >= FEWEST_SAMPLES)
        name_code(link, &samples, whole, compares);
    for (size_t i = 0; i < samples.count && (link->function || link->callee); i++) {
        const struct part *sample = samples.items[i];
        if (sample->time > most && passes_through(sample->key.place->stack, link->function)) {
            most = sample->time;
            link->place = sample->key.place;
        }
    }
    free(samples.items);
}
