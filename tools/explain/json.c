#include <inttypes.h>

#include "libanalysis/explain/intervals.h"
#include "tools/explain/print.h"
#include "tools/values.h"

void json_print_text(struct output *out, const char *key, const char *text)
{
    if (!text)
        return;
    output_printf(out, ",\"%s\":", key);
    output_json(out, text);
}

void json_print_value(struct output *out, const char *key, const struct tbus_field_value *value)
{
    output_printf(out, ",\"%s\":", key);
    output_commit(out, put_json_value(output_room(out, value_room(value)), value));
}

static void print_number(struct output *out, const char *key, uint64_t number)
{
    output_printf(out, ",\"%s\":%" PRIu64, key, number);
}

static void print_thread(struct output *out, const struct thread_ref *ref)
{
    struct tbus_process process = {.id = ref->process};
    struct tbus_thread thread = {&process, .number = ref->number};
    json_print_text(out, "host", ref->host);
    if (ref->process_name) {
        json_print_text(out, "process", process_id_text(&process).text);
        json_print_text(out, "thread", thread_id_text(&thread).text);
        json_print_text(out, "process_name", ref->process_name);
    }
    json_print_text(out, "thread_name", ref->thread_name);
    output_printf(out, ",\"pid\":%u,\"tid\":%u", ref->pid, ref->tid);
}

static void print_fields(struct output *out, const struct shared_fields *fields)
{
    output_text(out, ",\"fields\":{");
    for (size_t i = 0; fields && i < fields->list.values.count; i++) {
        const struct tbus_field_value *value = &fields->list.values.items[i];
        output_text(out, i ? "," : "");
        output_json(out, value->name);
        output_char(out, ':');
        output_commit(out, put_json_value(output_room(out, value_room(value)), value));
    }
    output_char(out, '}');
}

static void print_place(struct output *out, const struct code_place *place, enum part_kind kind)
{
    if (kind == PART_BLOCKED)
        json_print_text(out, "wait", evidence_waits[place->wait]);
    else
        json_print_text(out, "mode", evidence_modes[place->mode]);
    if (place->wait == WAIT_STOPPED)
        return;
    json_print_text(out, "syscall", place->syscall);
    json_print_text(out, "file", place->file);
    if (!place->stack)
        return;
    output_text(out, ",\"stack\":[");
    for (uint32_t i = 0; i < place->stack->count; i++) {
        output_text(out, i ? "," : "");
        output_json(out, place->stack->frames[i].function);
    }
    output_char(out, ']');
}

static void print_key(struct output *out, const struct part_key *key, const char *name)
{
    bool for_cpu = key->kind == PART_PREEMPTED || key->kind == PART_RUNNABLE;
    json_print_text(out, for_cpu ? "by" : "name", name);
    json_print_text(out, "flow", key->flow);
    if (key->timed_out)
        output_text(out, ",\"timed_out\":true");
    if (key->limit) {
        json_print_text(out, "cgroup", key->limit->cgroup);
        output_printf(out, ",\"quota\":%" PRId64 ",\"period\":%" PRId64, key->limit->quota,
                      key->limit->period);
    }
}

static void print_share(struct output *out, enum part_kind kind, int64_t time, int64_t typical)
{
    output_printf(out, "\"kind\":\"%s\",\"time\":%" PRId64 ",\"typical\":%" PRId64,
                  part_kind_name(kind), time, typical);
}

static void print_part(struct output *out, const struct part *part)
{
    const struct part_key *key = &part->key;
    output_char(out, '{');
    print_share(out, key->kind, part->time, part->typical);
    print_key(out, key, key->name);
    if (key->thread)
        print_thread(out, key->thread);
    if (key->place)
        print_place(out, key->place, key->kind);
    if (part_is_location(part)) {
        print_number(out, "count", part->count);
        print_number(out, "typical_count", part->typical_count);
    }
    if (key->kind == PART_QUEUED)
        print_number(out, "ahead", part->count);
    if (key->kind == PART_SAMPLE) {
        print_number(out, "samples", part->count);
        print_number(out, "faults", part->faults);
    }
    if (part->fields)
        print_fields(out, part->fields);
    output_text(out, key->doubt ? ",\"guess\":true,\"children\":[" : ",\"children\":[");
    for (const struct part *child = part->first_child; child; child = child->next) {
        print_part(out, child);
        output_text(out, child->next ? "," : "");
    }
    output_text(out, "]}");
}

/* The fields of the link's innermost span. */
static const struct shared_fields *fields_of(const struct cause_link *link)
{
    const struct part *part = link->part;
    while (part && link->span && (part->key.kind != PART_SPAN || part->key.name != link->span))
        part = part->parent;
    return part && link->span ? part->fields : NULL;
}

static void print_evidence(struct output *out, const struct cause_link *link)
{
    if (fields_of(link))
        print_fields(out, fields_of(link));
    json_print_text(out, "function", link->function);
    json_print_text(out, "callee", link->callee);
    if (link->place)
        print_place(out, link->place, link->kind);
    if (link->samples > 0 || link->faults > 0) {
        print_number(out, "samples", link->samples);
        print_number(out, "faults", link->faults);
    }
    if (link->kind == PART_QUEUED)
        print_number(out, "ahead", link->ahead);
    if (link->waits > 0)
        print_number(out, "waits", link->waits);
    if (link->kind == PART_BLOCKED && link->other) {
        output_printf(out, ",\"%s\":{\"traced\":%s", link->holds ? "holder" : "waker",
                      link->other->process_name ? "true" : "false");
        print_thread(out, link->other);
        output_text(out, link->part->key.inferred ? ",\"inferred\":true}" : "}");
    }
}

static bool waits_for_receiver(const struct cause_link *link)
{
    return link->other && link->kind != PART_BLOCKED && (link->holds || link->kind == PART_QUEUED);
}

static void print_link(struct output *out, const struct cause_link *link)
{
    print_share(out, link->kind, link->time, link->typical);
    json_print_text(out, "span", link->span);
    print_key(out, &link->part->key, link->name);
    print_evidence(out, link);
    print_thread(out, waits_for_receiver(link) ? link->other : link->thread);
}

/* A wait for a receiver has the span, and the pause or rival, of what that did meanwhile. */
static void print_first_link(struct output *out, const struct cause *cause)
{
    const struct cause_link *link = cause->links;
    if (!waits_for_receiver(link)) {
        print_link(out, link);
        return;
    }
    print_share(out, link->kind, link->time, link->typical);
    if (link->kind == PART_QUEUED)
        print_number(out, "ahead", link->ahead);
    if (cause->link_count > 1) {
        const struct cause_link *next = link + 1;
        json_print_text(out, "span", next->span);
        print_key(out, &next->part->key, next->name);
        if (next->kind != PART_OWN && next->kind != PART_SPAN)
            json_print_text(out, "meanwhile", part_kind_name(next->kind));
    }
    print_thread(out, link->other);
}

void json_print_cause(struct output *out, const struct cause *cause,
                      const struct breakdown *breakdown)
{
    print_first_link(out, cause);
    if (cause->count > 0) {
        print_number(out, "count", cause->count);
        print_number(out, "typical_count", cause->typical_count);
    }
    if (cause->overrun > 0 && cause->overrun != STILL_OPEN)
        print_number(out, "overrun", (uint64_t)cause->overrun);
    output_printf(out, ",\"guess\":%s", cause->doubt ? "true" : "false");
    json_print_text(out, "doubt", describe_doubt(cause->doubt));
    char *question = describe_question(cause, breakdown);
    json_print_text(out, "unknown", question);
    free(question);
    output_text(out, ",\"chain\":[");
    for (size_t i = 0; i < cause->link_count; i++) {
        output_text(out, i ? ",{" : "{");
        print_link(out, &cause->links[i]);
        output_char(out, '}');
    }
    output_char(out, ']');
}

static void print_instance(struct output *out, const struct breakdown *breakdown)
{
    const struct instance *instance = &breakdown->instance;
    output_printf(out, "\"start\":%" PRId64 ",\"dur\":%" PRId64, instance->start,
                  instance->duration);
    if (instance_has_id(instance))
        output_commit(out, put_json_id(output_room(out, (size_t)2 * NUMBER_ROOM), instance->id));
    print_thread(out, breakdown->thread);
    print_fields(out, breakdown->root->fields);
    print_number(out, "lost", breakdown->lost);
    print_number(out, "unknown_losses", breakdown->unknown_losses);
}

static void print_conclusions(struct output *out, const struct answer *answer)
{
    const struct explanation *explanation = answer->explanation;
    output_text(out, ",\"causes\":[");
    for (size_t i = 0; !explanation->ordinary && i < answer->diagnosis.cause_count; i++) {
        output_text(out, i ? ",{" : "{");
        json_print_cause(out, &answer->diagnosis.causes[i], explanation->slow);
        output_char(out, '}');
    }
    int64_t totals[PART_KINDS];
    breakdown_totals(explanation->slow, totals);
    output_text(out, "],\"parts\":{");
    for (enum part_kind kind = PART_QUEUED; kind < PART_SAMPLE; kind++)
        output_printf(out, "%s\"%s\":%" PRId64, kind > PART_QUEUED ? "," : "", part_kind_name(kind),
                      totals[kind]);
    output_text(out, "},\"notes\":[");
    for (size_t i = 0; i < answer->notes.count; i++) {
        output_text(out, i ? "," : "");
        output_json(out, answer->notes.items[i]);
    }
    output_char(out, ']');
}

void answer_print_json(struct output *out, const struct answer *answer)
{
    const struct explanation *explanation = answer->explanation;
    const struct population *population = explanation->slow->instance.population;
    output_text(out, "{\"summary\":");
    output_json(out, answer->sentence);
    json_print_text(out, "name", population->name);
    output_printf(out, ",\"kind\":\"%s\",", population_sort(population));
    print_instance(out, explanation->slow);
    if (population->has_group)
        json_print_value(out, "group", &population->group);
    print_number(out, "p50", (uint64_t)explanation->median);
    print_number(out, "count", population->durations.count);
    print_number(out, "incomplete", population->incomplete);
    output_text(out, explanation->typical ? ",\"typical\":{" : ",\"typical\":null");
    if (explanation->typical) {
        print_instance(out, explanation->typical);
        output_char(out, '}');
    }
    print_conclusions(out, answer);
    output_text(out, ",\"tree\":");
    print_part(out, explanation->slow->root);
    json_print_text(out, "export", answer->command);
    output_char(out, '}');
}
