/* An explanation for a terminal. */
#include <inttypes.h>

#include "tools/explain/explain.h"
#include "tools/values.h"

/* A share of 100 is one hundredth. */
enum {
    MOST_CHILDREN = 10,
    MAJOR_SHARE = 100,    /* of the instance: the node gets a line, and is broken down */
    TYPICAL_SHARE = 10,   /* of the typical instance: it gets a line */
    VISIBLE_SHARE = 1000, /* of their parent: the other nodes get a line together */
};

struct printer {
    struct output *out;
    const struct explanation *explanation;
    const struct node *root;
};

static bool leads_to_cause(const struct printer *printer, const struct node *node, bool exactly)
{
    const struct explanation *explanation = printer->explanation;
    for (size_t i = 0; i < explanation->cause_count; i++)
        for (const struct node *on = explanation->causes[i].node; on;
             on = exactly ? NULL : on->parent)
            if (on == node)
                return true;
    return false;
}

static bool is_cause(const struct printer *printer, const struct node *node)
{
    return !printer->explanation->ordinary && leads_to_cause(printer, node, true);
}

static bool exceeds(int64_t part, int64_t whole, int64_t fraction)
{
    return part > whole / fraction;
}

static void print_times(const struct printer *printer, int64_t time, int64_t typical,
                        uint32_t indent)
{
    output_printf(printer->out, "  %8s", time ? spaced_duration(time).text : "-");
    if (printer->explanation->typical)
        output_printf(printer->out, "  %8s", typical ? spaced_duration(typical).text : "-");
    output_printf(printer->out, "  %*s", (int)(2 * indent), "");
}

static void print_and_free(struct output *out, char *text)
{
    output_visible(out, text);
    free(text);
}

static void print_state(struct output *out, const struct node *leaf)
{
    const char *words = node_kind_name(leaf->kind);
    if (leaf->kind == NODE_OWN)
        words = leaf->parent->kind == NODE_SPAN ? "own time" : "outside any span";
    else if (leaf->kind == NODE_GC)
        words = "garbage collection";
    else if (leaf->kind == NODE_LOST)
        words = "unknown: events were lost";
    output_printf(out, "(%s", words);
    if (leaf->name) {
        output_text(out, leaf->kind == NODE_GC ? ": " : " by ");
        output_visible(out, leaf->name);
    }
    output_char(out, ')');
}

static void print_calls(struct output *out, const struct node *span)
{
    bool differs =
        span->count > 0 && span->typical_count > 0 &&
        (span->count >= 2 * span->typical_count || span->typical_count > 2 * span->count);
    if (span->count > 1 || differs)
        output_printf(out, " x%s", count_text(span->count).text);
    if (differs)
        output_printf(out, " (typical x%s)", count_text(span->typical_count).text);
}

static void print_label(const struct printer *printer, const struct node *node)
{
    struct output *out = printer->out;
    const struct actor *home = printer->explanation->pick->slow.actor;
    if (node->kind == NODE_SPAN) {
        output_visible(out, node->name);
        print_calls(out, node);
    } else if (node->kind == NODE_THREAD) {
        output_text(out, "in ");
        print_and_free(out, describe_actor(node->actor, home));
    } else if (node->actor) {
        print_and_free(out, describe_wait(node->kind, node->count, node->actor, home));
    } else {
        print_state(out, node);
    }
}

static bool is_major(const struct printer *printer, const struct node *node)
{
    return exceeds(node->time, printer->root->time, MAJOR_SHARE) ||
           leads_to_cause(printer, node, false);
}

static void print_node(const struct printer *printer, const struct node *node);

static bool matters(const struct printer *printer, const struct node *node)
{
    return is_major(printer, node) || exceeds(node->typical, printer->root->typical, TYPICAL_SHARE);
}

/* Children that share a line. */
struct bundle {
    const struct node *largest;
    int64_t time, typical;
    uint64_t count;
};

static void bundle_add(struct bundle *bundle, const struct node *node)
{
    bundle->largest = bundle->count++ ? bundle->largest : node;
    bundle->time += node->time;
    bundle->typical += node->typical;
}

/* On a busy machine dozens of tasks take a turn. Together they get one line. */
static struct bundle bundle_preemptions(const struct printer *printer, const struct node *node)
{
    struct bundle bundle = {0};
    for (const struct node *child = node->first_child; child; child = child->next)
        if (child->kind == NODE_PREEMPTED && child->time > 0)
            bundle_add(&bundle, child);
    bool major = exceeds(bundle.time, printer->root->time, MAJOR_SHARE);
    return bundle.count > 1 && major ? bundle : (struct bundle){0};
}

static void print_preemptions(const struct printer *printer, const struct bundle *bundle)
{
    const struct node *largest = bundle->largest;
    print_times(printer, bundle->time, bundle->typical, largest->depth);
    output_printf(printer->out, "(preempted, %s of it by ", spaced_duration(largest->time).text);
    output_visible(printer->out, largest->name ? largest->name : "unknown tasks");
    output_text(printer->out, is_cause(printer, largest) ? ")  <--\n" : ")\n");
}

static void print_rest(const struct printer *printer, const struct bundle *rest)
{
    const struct node *parent = rest->largest->parent;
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

static void print_children(const struct printer *printer, const struct node *node)
{
    struct bundle rest = {0}, preempted = bundle_preemptions(printer, node);
    bool due = preempted.count > 0;
    size_t shown = 0;
    for (const struct node *child = node->first_child; child; child = child->next) {
        if (due && child->time < preempted.time) {
            print_preemptions(printer, &preempted);
            due = false;
        }
        if (preempted.count > 0 && child->kind == NODE_PREEMPTED && child->time > 0)
            continue;
        if ((matters(printer, child) && shown++ < MOST_CHILDREN) ||
            leads_to_cause(printer, child, false))
            print_node(printer, child);
        else
            bundle_add(&rest, child);
    }
    if (rest.count > 0)
        print_rest(printer, &rest);
}

/* The leaf that has nearly all of a node's time, and so goes on the same line. Else NULL. */
static const struct node *main_leaf(const struct node *node)
{
    const struct node *largest = node->first_child;
    if (!largest || !node_is_leaf(largest) || node->time == 0 || !node->parent)
        return NULL;
    return exceeds(node->time - largest->time, node->time, MAJOR_SHARE) ? NULL : largest;
}

static void print_node(const struct printer *printer, const struct node *node)
{
    struct output *out = printer->out;
    const struct node *leaf = main_leaf(node);
    bool opens = node->first_child && !leaf && is_major(printer, node);
    bool has_state = leaf && leaf->kind != NODE_OWN && is_major(printer, node);
    bool marked = is_cause(printer, node) || (leaf && is_cause(printer, leaf));
    output_style(out, marked ? STYLE_BOLD : "");
    print_times(printer, node->time, node->typical, node->depth);
    print_label(printer, node);
    if ((node->kind == NODE_QUEUED || node->kind == NODE_PENDING) && (opens || has_state))
        output_text(out, "; meanwhile there:");
    if (has_state) {
        output_char(out, ' ');
        print_state(out, leaf);
    }
    output_text(out, marked ? "  <--" : "");
    output_style(out, STYLE_RESET);
    output_char(out, '\n');
    if (opens)
        print_children(printer, node);
}

static void print_fields(struct output *out, const char *title, const struct finding *finding,
                         const struct explanation *explanation)
{
    const struct instance *instance = &finding->instance;
    output_printf(out, "  %-9sbegan at %s in ", title,
                  time_text(instance->start, explanation->clock).text);
    print_and_free(out, describe_actor(instance->actor, explanation->pick->slow.actor));
    if (!instance_has_thread(instance))
        output_printf(out, ", %s %" PRIu64, instance->type == SPAN_FLOW ? "flow" : "id",
                      instance->id);
    for (size_t i = 0; i < finding->fields.count; i++) {
        output_text(out, i == 0 ? ": " : " ");
        output_visible(out, finding->fields.items[i].name);
        output_char(out, '=');
        output_text(out, finding->fields.items[i].text);
    }
    output_char(out, '\n');
}

static void print_totals(struct output *out, const struct explanation *explanation)
{
    static const char *const phrases[NODE_KINDS] = {
        [NODE_QUEUED] = "queued",         [NODE_PENDING] = "pending",
        [NODE_OWN] = "own time",          [NODE_RUNNING] = "running",
        [NODE_BLOCKED] = "blocked",       [NODE_PREEMPTED] = "preempted",
        [NODE_GC] = "garbage collection", [NODE_LOST] = "unknown",
    };
    size_t kinds = 0, shown = 0;
    for (enum node_kind kind = 0; kind < NODE_KINDS; kind++)
        kinds += explanation->totals[kind] > 0;
    for (enum node_kind kind = 0; kinds > 1 && kind < NODE_KINDS; kind++)
        if (explanation->totals[kind] > 0)
            output_printf(out, "%s%s %s", shown++ ? " + " : "  in all   ",
                          spaced_duration(explanation->totals[kind]).text, phrases[kind]);
    output_text(out, shown ? "\n" : "");
}

void explain_print_text(struct output *out, const struct explanation *explanation)
{
    const struct node *root = explanation->slow->tree.root;
    output_style(out, STYLE_BOLD);
    output_visible(out, explanation->sentence);
    output_style(out, STYLE_RESET);
    output_printf(out, "\n\n  %8s%s\n", "this one", explanation->typical ? "   typical" : "");
    print_node(&(struct printer){out, explanation, root}, root);
    output_char(out, '\n');

    print_totals(out, explanation);
    print_fields(out, "this one", explanation->slow, explanation);
    if (explanation->typical)
        print_fields(out, "typical", explanation->typical, explanation);
    for (size_t i = 0; i < explanation->notes.count; i++) {
        output_text(out, "  note     ");
        output_visible(out, explanation->notes.items[i]);
        output_char(out, '\n');
    }
    output_text(out, "\n  ");
    output_text(out, explanation->command);
    output_char(out, '\n');
}
