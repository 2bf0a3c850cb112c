/* An explanation for programs, with times in nanoseconds. */
#include <inttypes.h>

#include "tools/explain/explain.h"
#include "tools/values.h"

static void print_text(struct output *out, const char *key, const char *text)
{
    if (!text)
        return;
    output_printf(out, ",\"%s\":", key);
    output_json(out, text);
}

static void print_actor(struct output *out, const struct actor *actor)
{
    struct tbus_process process = {.id = actor->process};
    struct tbus_thread thread = {&process, .number = actor->number};
    print_text(out, "host", actor->host);
    print_text(out, "process", process_id_text(&process).text);
    print_text(out, "thread", thread_id_text(&thread).text);
    print_text(out, "process_name", actor->process_name);
    print_text(out, "thread_name", actor->thread_name);
    output_printf(out, ",\"pid\":%u,\"tid\":%u", actor->pid, actor->tid);
}

static void print_share(struct output *out, enum node_kind kind, int64_t time, int64_t typical)
{
    output_printf(out, "{\"kind\":\"%s\",\"time\":%" PRId64 ",\"typical\":%" PRId64,
                  node_kind_name(kind), time, typical);
}

static void print_node(struct output *out, const struct node *node)
{
    print_share(out, node->kind, node->time, node->typical);
    print_text(out, node->kind == NODE_PREEMPTED ? "by" : "name", node->name);
    if (node->actor)
        print_actor(out, node->actor);
    if (node->kind == NODE_SPAN)
        output_printf(out, ",\"count\":%" PRIu64 ",\"typical_count\":%" PRIu64, node->count,
                      node->typical_count);
    if (node->kind == NODE_QUEUED)
        output_printf(out, ",\"ahead\":%" PRIu64, node->count);
    output_text(out, ",\"children\":[");
    for (const struct node *child = node->first_child; child; child = child->next) {
        print_node(out, child);
        output_text(out, child->next ? "," : "");
    }
    output_text(out, "]}");
}

static void print_cause(struct output *out, const struct cause *cause)
{
    bool preempted = cause->kind == NODE_PREEMPTED || cause->meanwhile == NODE_PREEMPTED;
    print_share(out, cause->kind, cause->time, cause->typical);
    print_text(out, "span", cause->span);
    print_text(out, preempted ? "by" : "name", cause->name);
    if (cause->kind == NODE_QUEUED)
        output_printf(out, ",\"ahead\":%" PRIu64, cause->ahead);
    if (cause->meanwhile != NODE_OWN)
        print_text(out, "meanwhile", node_kind_name(cause->meanwhile));
    print_actor(out, cause->actor);
    output_char(out, '}');
}

static void print_instance(struct output *out, const struct finding *finding)
{
    const struct instance *instance = &finding->instance;
    output_printf(out, "\"start\":%" PRId64 ",\"dur\":%" PRId64, instance->start,
                  instance->duration);
    if (!instance_has_thread(instance))
        output_commit(out, put_json_id(output_room(out, (size_t)2 * NUMBER_ROOM), instance->id));
    print_actor(out, instance->actor);
    output_text(out, ",\"fields\":{");
    for (size_t i = 0; i < finding->fields.count; i++) {
        output_text(out, i ? "," : "");
        output_json(out, finding->fields.items[i].name);
        output_char(out, ':');
        output_text(out, finding->fields.items[i].json);
    }
    output_printf(out, "},\"lost\":%" PRIu64 ",\"unknown_losses\":%" PRIu64, finding->lost,
                  finding->unknown_losses);
}

static void print_conclusions(struct output *out, const struct explanation *explanation)
{
    output_text(out, ",\"causes\":[");
    for (size_t i = 0; !explanation->ordinary && i < explanation->cause_count; i++) {
        output_text(out, i ? "," : "");
        print_cause(out, &explanation->causes[i]);
    }
    output_text(out, "],\"parts\":{");
    for (enum node_kind kind = NODE_QUEUED; kind < NODE_KINDS; kind++)
        output_printf(out, "%s\"%s\":%" PRId64, kind > NODE_QUEUED ? "," : "", node_kind_name(kind),
                      explanation->totals[kind]);
    output_text(out, "},\"notes\":[");
    for (size_t i = 0; i < explanation->notes.count; i++) {
        output_text(out, i ? "," : "");
        output_json(out, explanation->notes.items[i]);
    }
    output_char(out, ']');
}

void explain_print_json(struct output *out, const struct explanation *explanation)
{
    const struct pick *pick = explanation->pick;
    output_text(out, "{\"summary\":");
    output_json(out, explanation->sentence);
    print_text(out, "name", pick->slow.name);
    output_printf(out, ",\"kind\":\"%s\",",
                  instance_has_thread(&pick->slow) ? "span"
                  : pick->slow.type == SPAN_FLOW   ? "flow"
                                                   : "async");
    print_instance(out, explanation->slow);
    output_printf(out, ",\"p50\":%" PRId64 ",\"count\":%" PRIu64 ",\"incomplete\":%" PRIu64,
                  pick->median, pick->count, pick->incomplete);
    output_text(out, explanation->typical ? ",\"typical\":{" : ",\"typical\":null");
    if (explanation->typical) {
        print_instance(out, explanation->typical);
        output_char(out, '}');
    }
    print_conclusions(out, explanation);
    output_text(out, ",\"tree\":");
    print_node(out, explanation->slow->tree.root);
    print_text(out, "export", explanation->command);
    output_char(out, '}');
}
