/* Breakdowns for the page, cut to a bounded size by leaving out their shortest parts. */
#include <inttypes.h>

#include "common/compare.h"
#include "tools/report/data.h"
#include "tools/values.h"

enum {
    MOST_FRAMES = 24
};

void page_print_text(const struct page_writer *writer, const char *key, char *text)
{
    size_t most = 200 + 4 * writer->detail;
    if (strlen(text) > most) {
        text[whole_characters(text, most)] = 0;
        text_add(&text, CUT_MARK);
    }
    output_printf(writer->out, ",\"%s\":", key);
    output_json(writer->out, text);
    free(text);
}

static size_t count_parts(const struct part *part, int64_t least)
{
    size_t count = 1;
    for (const struct part *child = part->first_child; child; child = child->next)
        count += child->time >= least ? count_parts(child, least) : 0;
    return count;
}

static char *describe_fields(const struct shared_fields *fields)
{
    char *text = xstrdup("");
    for (size_t i = 0; fields && i < fields->list.values.count; i++) {
        const struct tbus_field_value *value = &fields->list.values.items[i];
        char *spelled = spell_value(value, put_text_value);
        text_add(&text, "%s%s=%s", i ? " " : "", value->name, spelled);
        free(spelled);
    }
    return text;
}

/* Outermost first, from the user's outermost function on. */
static void print_stack(const struct page_writer *writer, const struct call_stack *stack)
{
    uint32_t end = stack->count < MOST_FRAMES ? stack->count : MOST_FRAMES;
    while (stack->own < stack->count && end > stack->own + 1 && !stack->frames[end - 1].is_own)
        end--;
    output_text(writer->out, ",\"stack\":[");
    for (uint32_t i = end; i-- > 0;) {
        output_printf(writer->out, "{\"own\":%s", stack->frames[i].is_own ? "true" : "false");
        page_print_text(writer, "name", xstrdup(stack->frames[i].function));
        output_text(writer->out, i > 0 ? "}," : "}");
    }
    output_char(writer->out, ']');
}

struct tree_printer {
    const struct page_writer *writer;
    const struct diagnosis *diagnosis;
    const struct thread_ref *home;
    int64_t least;
};

static void print_part(const struct tree_printer *printer, const struct part *part)
{
    struct output *out = printer->writer->out;
    bool is_cause = false;
    for (size_t i = 0; printer->diagnosis && i < printer->diagnosis->cause_count; i++)
        is_cause |= culprit_of(&printer->diagnosis->causes[i]) == part;
    output_printf(out,
                  "{\"kind\":\"%s\",\"time\":%" PRId64 ",\"typical\":%" PRId64 ",\"calls\":%" PRIu64
                  ",\"cause\":%s,\"guess\":%s",
                  part_kind_name(part->key.kind), part->time, part->typical,
                  part_is_location(part) ? part->count : 0, is_cause ? "true" : "false",
                  part->key.doubt ? "true" : "false");
    page_print_text(printer->writer, "label", describe_part(part, printer->home));
    page_print_text(printer->writer, "fields", describe_fields(part->fields));
    if (part->key.place && part->key.place->stack && part->key.place->wait != WAIT_STOPPED)
        print_stack(printer->writer, part->key.place->stack);
    output_text(out, ",\"children\":[");
    const char *comma = "";
    for (const struct part *child = part->first_child; child; child = child->next) {
        if (child->time < printer->least)
            continue;
        output_text(out, comma);
        print_part(printer, child);
        comma = ",";
    }
    output_text(out, "]}");
}

void page_print_tree(const struct page_writer *writer, const struct breakdown *breakdown,
                     const struct diagnosis *diagnosis)
{
    struct tree_printer printer = {writer, diagnosis, diagnosis ? breakdown->thread : NULL, 1};
    while (count_parts(breakdown->root, printer.least) > writer->detail)
        printer.least *= 2;
    print_part(&printer, breakdown->root);
}

/* A run of slices that share a part. */
struct timeline_box {
    const struct part *part;
    int64_t start, end;
};

typedef ARRAY(struct timeline_box) box_list;

static box_list boxes_of(const struct breakdown *breakdown)
{
    box_list boxes = {0};
    ARRAY(size_t) latest = {0}; /* at each depth, plus one */
    for (size_t i = 0; i < breakdown->slices.count; i++) {
        const struct time_slice *slice = &breakdown->slices.items[i];
        for (const struct part *part = slice->part; part; part = part->parent) {
            size_t *last = array_at(&latest, part->depth);
            struct timeline_box *box = *last ? &boxes.items[*last - 1] : NULL;
            if (box && box->part == part && box->end == slice->start) {
                box->end = slice->end;
            } else {
                *array_push(&boxes) = (struct timeline_box){part, slice->start, slice->end};
                *last = boxes.count;
            }
        }
    }
    free(latest.items);
    return boxes;
}

static int longest_first(const void *a, const void *b)
{
    const struct timeline_box *left = a, *right = b;
    int64_t lead = (right->end - right->start) - (left->end - left->start);
    return lead ? COMPARE(lead, 0) : (int)left->part->depth - (int)right->part->depth;
}

void page_print_timeline(const struct page_writer *writer, const struct breakdown *breakdown)
{
    box_list boxes = boxes_of(breakdown);
    if (boxes.count > 0)
        qsort(boxes.items, boxes.count, sizeof *boxes.items, longest_first);
    output_char(writer->out, '[');
    for (size_t i = 0; i < boxes.count && i < writer->detail; i++) {
        const struct timeline_box *box = &boxes.items[i];
        output_printf(writer->out,
                      "%s{\"kind\":\"%s\",\"depth\":%u,\"start\":%" PRId64 ",\"time\":%" PRId64,
                      i ? "," : "", part_kind_name(box->part->key.kind), box->part->depth,
                      box->start - breakdown->instance.start, box->end - box->start);
        page_print_text(writer, "label", describe_part(box->part, breakdown->thread));
        output_char(writer->out, '}');
    }
    output_char(writer->out, ']');
    free(boxes.items);
}
