/* An explanation for a terminal. */
#include <inttypes.h>
#include <xxhash.h>

#include "common/compare.h"
#include "tools/explain/print.h"
#include "tools/values.h"

/* A share of 100 is one hundredth. */
enum {
    MOST_CHILDREN = 10,
    MOST_SAMPLES = 4,          /* lines beneath a running part */
    MOST_FRAMES = 8,           /* of a stack */
    FEWEST_LIBRARY_FRAMES = 6, /* fewer only wrap a system call */
    MOST_LIBRARY_FRAMES = 12,
    MAJOR_SHARE = 100,    /* of the instance: the part gets a line, and is broken down */
    TYPICAL_SHARE = 10,   /* of the typical instance: it gets a line */
    VISIBLE_SHARE = 1000, /* of their parent: the other parts get a line together */
};

struct printer {
    struct output *out;
    const struct answer *answer;
    const struct part *root;
    const struct thread_ref *home;
};

static bool leads_to_cause(const struct printer *printer, const struct part *part, bool exactly)
{
    const struct diagnosis *diagnosis = &printer->answer->diagnosis;
    for (size_t i = 0; i < diagnosis->cause_count; i++)
        for (const struct part *on = culprit_of(&diagnosis->causes[i]); on;
             on = exactly ? NULL : on->parent)
            if (on == part)
                return true;
    return false;
}

static bool is_cause(const struct printer *printer, const struct part *part)
{
    return !printer->answer->explanation->ordinary && leads_to_cause(printer, part, true);
}

static bool exceeds(int64_t part, int64_t whole, int64_t fraction)
{
    return part > whole / fraction;
}

static void print_times(const struct printer *printer, int64_t time, int64_t typical,
                        uint32_t indent)
{
    output_printf(printer->out, "  %8s", time ? spaced_duration(time).text : "-");
    if (printer->answer->explanation->typical)
        output_printf(printer->out, "  %8s", typical ? spaced_duration(typical).text : "-");
    output_printf(printer->out, "  %*s", (int)(2 * indent), "");
}

static void print_and_free(struct output *out, char *text)
{
    output_visible(out, text);
    free(text);
}

static void print_fields(struct output *out, const char *before, const struct shared_fields *fields)
{
    for (size_t i = 0; fields && i < fields->list.values.count; i++) {
        const struct tbus_field_value *value = &fields->list.values.items[i];
        output_text(out, i == 0 ? before : " ");
        output_visible(out, value->name);
        output_char(out, '=');
        output_commit(out, put_text_value(output_room(out, value_room(value)), value));
    }
}

static void print_calls(struct output *out, const struct part *part)
{
    bool differs =
        part->count > 0 && part->typical_count > 0 &&
        (part->count >= 2 * part->typical_count || part->typical_count > 2 * part->count);
    if (part->count > 1 || differs)
        output_printf(out, " x%s", count_text(part->count).text);
    if (differs)
        output_printf(out, " (typical x%s)", count_text(part->typical_count).text);
}

/* Whether its children are what another thread did meanwhile. */
static bool has_meanwhile(const struct part *part)
{
    return !part_is_location(part) && part->key.thread && part->first_child;
}

static void print_label(const struct printer *printer, const struct part *part)
{
    struct output *out = printer->out;
    bool is_state =
        !part_is_location(part) && !has_meanwhile(part) && part->key.kind != PART_SAMPLE;
    output_text(out, is_state ? "(" : "");
    print_and_free(out, describe_part(part, printer->home));
    output_text(out, is_state ? ")" : "");
    if (part_is_location(part))
        print_calls(out, part);
    if (part->parent && part->time > 0)
        print_fields(out, part->count > 1 ? ", the longest with " : " ", part->fields);
    if (part->key.doubt && part->time > 0)
        output_text(out, " (a guess)");
}

static bool is_major(const struct printer *printer, const struct part *part)
{
    return exceeds(part->time, printer->root->time, MAJOR_SHARE) ||
           leads_to_cause(printer, part, false);
}

static bool matters(const struct printer *printer, const struct part *part)
{
    return is_major(printer, part) || exceeds(part->typical, printer->root->typical, TYPICAL_SHARE);
}

/* Children that share a line. */
struct bundle {
    const struct part *largest;
    int64_t time, typical;
    uint64_t count;
};

static void bundle_add(struct bundle *bundle, const struct part *part)
{
    bundle->largest = bundle->count++ ? bundle->largest : part;
    bundle->time += part->time;
    bundle->typical += part->typical;
}

static bool is_preemption(const struct part *part)
{
    return part->key.kind == PART_PREEMPTED && part->time > 0;
}

/* On a busy machine dozens of tasks take a turn. Together they get one line. */
static struct bundle bundle_preemptions(const struct printer *printer, const struct part *part)
{
    struct bundle bundle = {0};
    for (const struct part *child = part->first_child; child; child = child->next)
        if (is_preemption(child))
            bundle_add(&bundle, child);
    bool major = exceeds(bundle.time, printer->root->time, MAJOR_SHARE);
    return bundle.count > 1 && major ? bundle : (struct bundle){0};
}

static void print_preemptions(const struct printer *printer, const struct bundle *bundle)
{
    const struct part *largest = bundle->largest;
    print_times(printer, bundle->time, bundle->typical, largest->depth);
    output_printf(printer->out, "(preempted, %s of it by ", spaced_duration(largest->time).text);
    output_visible(printer->out, largest->key.name ? largest->key.name : "unknown tasks");
    output_text(printer->out, is_cause(printer, largest) ? ")  <--\n" : ")\n");
}

static void print_rest(const struct printer *printer, const struct bundle *rest)
{
    const struct part *parent = rest->largest->parent;
    if (!exceeds(rest->time, parent->time, VISIBLE_SHARE) &&
        !exceeds(rest->typical, parent->typical, VISIBLE_SHARE))
        return;
    print_times(printer, rest->time, rest->typical, rest->largest->depth);
    if (rest->count == 1)
        print_label(printer, rest->largest);
    else
        output_printf(printer->out, "(%s smaller parts)", count_text(rest->count).text);
    output_char(printer->out, '\n');
}

static void print_part(const struct printer *printer, const struct part *part);

static int longest_first(const void *a, const void *b)
{
    int64_t left = ((const struct part *)a)->time, right = ((const struct part *)b)->time;
    return COMPARE(right, left);
}

/* Samples differ by their whole stacks, but a line shows only the top. Those that read alike add
 * up. */
static void print_samples(const struct printer *printer, const struct part *running)
{
    ARRAY(struct part) lines = {0};
    struct map places = {0}; /* one more than the index of a label's line */
    for (const struct part *sample = running->first_child; sample; sample = sample->next) {
        struct part empty = {.key = sample->key, .depth = sample->depth, .parent = sample->parent};
        char *label = describe_part(&empty, printer->home);
        uint64_t hash = XXH3_64bits(label, strlen(label));
        free(label);
        if (!map_get(&places, hash, 0)) {
            *array_push(&lines) = empty;
            map_put(&places, hash, 0, (void *)lines.count);
        }
        struct part *line = array_at(&lines, (size_t)map_get(&places, hash, 0) - 1);
        line->time += sample->time;
        line->typical += sample->typical;
        line->count += sample->count;
        line->faults += sample->faults;
    }
    if (lines.count > 0)
        qsort(lines.items, lines.count, sizeof *lines.items, longest_first);
    struct bundle rest = {0};
    for (size_t i = 0; i < lines.count; i++) {
        if (i < MOST_SAMPLES && matters(printer, &lines.items[i]))
            print_part(printer, &lines.items[i]);
        else
            bundle_add(&rest, &lines.items[i]);
    }
    if (rest.count > 0)
        print_rest(printer, &rest);
    map_free(&places);
    free(lines.items);
}

static void print_children(const struct printer *printer, const struct part *part)
{
    if (part->key.kind == PART_RUNNING) {
        print_samples(printer, part);
        return;
    }
    struct bundle rest = {0}, preempted = bundle_preemptions(printer, part);
    size_t shown = 0;
    bool due = preempted.count > 0;
    for (const struct part *child = part->first_child; child; child = child->next) {
        if (due && child->time < preempted.time) {
            print_preemptions(printer, &preempted);
            due = false;
        }
        if (preempted.count > 0 && is_preemption(child))
            continue;
        if ((matters(printer, child) && shown++ < MOST_CHILDREN) ||
            leads_to_cause(printer, child, false))
            print_part(printer, child);
        else
            bundle_add(&rest, child);
    }
    if (rest.count > 0)
        print_rest(printer, &rest);
}

/* Children that hold time of the typical instance alone, or no samples, are not worth opening. */
static bool is_leaf(const struct part *part)
{
    const struct part *child = part->first_child;
    return !child ||
           (!part_is_location(part) && child->time == part->time &&
            (child->key.kind == PART_OWN || (child->key.kind == PART_SAMPLE && !child->key.place)));
}

/* The leaf that has nearly all of a part's time, and so goes on the same line. Else NULL. */
static const struct part *main_leaf(const struct part *part)
{
    const struct part *largest = part->first_child;
    if (!largest || part_is_location(largest) || !is_leaf(largest) || part->time == 0 ||
        !part->parent || largest->key.kind == PART_SAMPLE)
        return NULL;
    return exceeds(part->time - largest->time, part->time, MAJOR_SHARE) ? NULL : largest;
}

static void print_part(const struct printer *printer, const struct part *part)
{
    struct output *out = printer->out;
    const struct part *leaf = main_leaf(part);
    bool opens = !is_leaf(part) && !leaf && is_major(printer, part);
    bool has_state = leaf && leaf->key.kind != PART_OWN && is_major(printer, part);
    bool marked = is_cause(printer, part) || (leaf && is_cause(printer, leaf));
    output_style(out, marked ? STYLE_BOLD : "");
    print_times(printer, part->time, part->typical, part->depth);
    print_label(printer, part);
    if (has_meanwhile(part) && (opens || has_state))
        output_text(out, "; meanwhile there:");
    if (has_state) {
        output_char(out, ' ');
        print_label(printer, leaf);
    }
    output_text(out, marked ? "  <--" : "");
    output_style(out, STYLE_RESET);
    output_char(out, '\n');
    if (opens)
        print_children(printer, part);
}

static void print_origin(const struct printer *printer, const char *title,
                         const struct breakdown *breakdown)
{
    struct output *out = printer->out;
    const struct instance *instance = &breakdown->instance;
    output_printf(out, "  %-9sbegan at %s in ", title,
                  time_text(instance->start, printer->answer->clock).text);
    print_and_free(out, describe_thread(breakdown->thread, printer->home));
    if (instance_has_id(instance))
        output_printf(out, ", %s %" PRIu64, instance->type == SPAN_FLOW ? "flow" : "id",
                      instance->id);
    print_fields(out, ": ", breakdown->root->fields);
    output_char(out, '\n');
}

static void print_totals(struct output *out, const struct breakdown *breakdown)
{
    static const char *const phrases[PART_KINDS] = {
        [PART_OWN] = "own time",          [PART_RUNNABLE] = "waiting for a CPU",
        [PART_GC] = "garbage collection", [PART_TRACING] = "stalled by tracing",
        [PART_LOST] = "unknown",
    };
    int64_t totals[PART_KINDS];
    breakdown_totals(breakdown, totals);
    size_t kinds = 0, shown = 0;
    for (enum part_kind kind = 0; kind < PART_KINDS; kind++)
        kinds += totals[kind] > 0;
    for (enum part_kind kind = 0; kinds > 1 && kind < PART_KINDS; kind++)
        if (totals[kind] > 0)
            output_printf(out, "%s%s %s", shown++ ? " + " : "  in all   ",
                          spaced_duration(totals[kind]).text,
                          phrases[kind] ? phrases[kind] : part_kind_name(kind));
    output_text(out, shown ? "\n" : "");
}

/* From the library's entry outwards, or from further in if the library itself did much. */
static void print_stack(const struct printer *printer, const struct cause_link *link)
{
    struct output *out = printer->out;
    const struct call_stack *stack = link->place ? link->place->stack : NULL;
    if (!stack || link->place->wait == WAIT_STOPPED)
        return;
    output_text(out, "  stack    of ");
    print_and_free(out, describe_thread(link->thread, printer->home));
    if (link->place->file) {
        output_text(out, ", on ");
        output_visible(out, link->place->file);
    }
    output_text(out, ":\n");
    uint32_t first = stack->own > 0 && stack->own < stack->count ? stack->own - 1 : 0;
    uint32_t end = stack->count, last = first + MOST_FRAMES;
    if (first >= FEWEST_LIBRARY_FRAMES)
        first = first > MOST_LIBRARY_FRAMES ? first - MOST_LIBRARY_FRAMES : 0;
    while (stack->own < stack->count && end > stack->own + 1 && !stack->frames[end - 1].is_own)
        end--;
    for (uint32_t i = first; i < end && i < last; i++) {
        const struct call_frame *frame = &stack->frames[i];
        if (i + 1 < stack->own &&
            (!frame->named || frame->inlined || strstr(frame->function, "__") == frame->function))
            continue;
        output_printf(out, "%13s", "");
        output_visible(out, frame->function);
        if (frame->file && frame->is_own) {
            output_text(out, "  ");
            output_visible(out, frame->file);
            output_printf(out, ":%u", frame->line);
        }
        output_char(out, '\n');
    }
}

void answer_print_text(struct output *out, const struct answer *answer)
{
    const struct explanation *explanation = answer->explanation;
    struct printer printer = {out, answer, explanation->slow->root, explanation->slow->thread};
    output_style(out, STYLE_BOLD);
    output_visible(out, answer->sentence);
    output_style(out, STYLE_RESET);
    output_printf(out, "\n\n  %8s%s\n", "this one", explanation->typical ? "   typical" : "");
    print_part(&printer, printer.root);
    output_char(out, '\n');

    const struct cause *cause = answer->diagnosis.causes;
    for (size_t i = 0; i < cause->link_count; i++)
        print_stack(&printer, &cause->links[i]);
    print_totals(out, explanation->slow);
    print_origin(&printer, "this one", explanation->slow);
    if (explanation->typical)
        print_origin(&printer, "typical", explanation->typical);
    for (size_t i = 0; i < answer->notes.count; i++) {
        output_text(out, "  note     ");
        output_visible(out, answer->notes.items[i]);
        output_char(out, '\n');
    }
    output_text(out, "\n  ");
    output_text(out, answer->command);
    output_char(out, '\n');
}
