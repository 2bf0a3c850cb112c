/*
 * Writes a segment from lines of text, so that a test can give every event its exact time. A line
 * is MICROSECONDS [PID.]THREAD VERB..., and lines end in a newline or a semicolon. The verbs are:
 *
 *   KIND NAME [OPERAND...] [FIELD=VALUE...]   a kind as dump prints it, but for the next ones
 *   leave NAME [BEGUN]                        a scope's end; with its begin's time, a named one
 *   in|out|preempted CPU                      context switches
 *   polled_in|polled_out ERROR
 *   kernel.SITE VALUE...                      evidence, in the order of its fields; - is no text
 *   lost|lost_switches START                  a loss that ends now
 *   stall MICROSECONDS                        before the thread's next event
 *   name NAME                                 of the thread, from its next event on
 *   exit
 *
 * FIELD:TYPE=VALUE gives the number of the field's type, and then the value's bits.
 * A stack is its frames' addresses, with commas. The tid is 100 times the pid, plus the thread's
 * number.
 */
#ifndef TESTS_UNIT_SCENARIO_H
#define TESTS_UNIT_SCENARIO_H

#include <ctype.h>
#include <err.h>

#include "common/evidence.h"
#include "common/ticks.h"
#include "tests/fabric/fabric.h"

enum {
    SCENARIO_TICKS = 2 * MICROSECOND, /* in a microsecond */
    SCENARIO_WORDS = 16,
};

struct scenario {
    struct fabric *fabric;
    struct map streams; /* by tid and whether it holds evidence */
    ARRAY(struct site_definition) sites;
    uint64_t ticks;
    uint32_t pid, thread;
};

struct scenario_event {
    struct site_definition site;
    uint64_t words[SCENARIO_WORDS];
    struct buffer blob;
    uint32_t cpu;
    uint32_t end_bits;
};

static inline struct batch *scenario_stream(struct scenario *scenario, bool evidence)
{
    uint32_t tid = 100 * scenario->pid + scenario->thread;
    struct batch *batch = map_get(&scenario->streams, tid, evidence);
    if (!batch) {
        batch = xcalloc(1, sizeof *batch);
        *batch = fabric_stream(scenario->pid, 2 * scenario->thread + evidence,
                               evidence ? 0 : scenario->thread);
        batch->tid = scenario->thread ? tid : 0;
        batch->flags = evidence ? BATCH_EVIDENCE : 0;
        map_put(&scenario->streams, tid, evidence, batch);
    }
    return batch;
}

static inline void scenario_add_value(struct scenario_event *event, struct tbus_field field,
                                      const char *text)
{
    uint64_t word = strtoull(text, NULL, 0);
    if (field.type == TBUS_TYPE_BYTES) {
        size_t before = event->blob.size;
        for (char *rest = NULL; !rest || *rest++ == ',';) {
            word = strtoull(rest ? rest : text, &rest, 0);
            buffer_append(&event->blob, &word, sizeof word);
        }
        word = (event->blob.size - before) << TBUS_TEXT_SIZE_SHIFT;
    } else if (field.type == TBUS_TYPE_STR) {
        size_t size = strcmp(text, "-") == 0 ? 0 : strlen(text);
        buffer_append(&event->blob, text, size);
        word = size << TBUS_TEXT_SIZE_SHIFT;
    }
    event->words[event->site.field_count] = word;
    event->site.fields[event->site.field_count++] = field;
}

static inline uint32_t scenario_site_id(struct scenario *scenario,
                                        const struct site_definition *site)
{
    for (size_t i = 0; i < scenario->sites.count; i++) {
        const struct site_definition *known = &scenario->sites.items[i];
        bool same = known->kind == site->kind && strcmp(known->name, site->name) == 0 &&
                    known->field_count == site->field_count;
        for (uint32_t f = 0; same && f < site->field_count; f++)
            same = strcmp(known->fields[f].name, site->fields[f].name) == 0 &&
                   known->fields[f].type == site->fields[f].type;
        if (same)
            return known->id;
    }
    struct site_definition *added = array_push(&scenario->sites);
    *added = *site;
    added->file = "";
    return added->id = (uint32_t)scenario->sites.count;
}

static inline enum tbus_kind scenario_kind_of(void *context, uint32_t site)
{
    return ((struct scenario *)context)->sites.items[site - 1].kind;
}

static inline void scenario_write(struct scenario *scenario, struct scenario_event *event,
                                  bool evidence)
{
    struct fabric *fabric = scenario->fabric;
    struct batch *stream = scenario_stream(scenario, evidence);
    uint32_t id = scenario_site_id(scenario, &event->site);
    uint32_t shape = tbus_shape_of(id, event->site.fields, event->site.field_count);
    struct pack_event packed = {.ticks = scenario->ticks,
                                .shape = shape | event->end_bits,
                                .cpu = event->cpu,
                                .words = event->words,
                                .blob = event->blob.data,
                                .blob_size = (uint32_t)event->blob.size};
    packer_start(&fabric->packer, scenario->ticks);
    packer_add(&fabric->packer, &packed);
    composer_define_site(&fabric->composer, stream->source, &scenario->sites.items[id - 1]);
    struct batch whole = *stream;
    packer_finish(&fabric->packer, &whole);
    fabric_raw(fabric, &whole, fabric->packer.body);
    stream->from = whole.to;
    stream->stalled_ticks = 0;
    buffer_free(&event->blob);
}

static inline uint64_t scenario_ticks(const char *microseconds)
{
    return strtoull(microseconds, NULL, 10) * SCENARIO_TICKS;
}

static inline void scenario_program_event(struct scenario *scenario, enum tbus_kind kind,
                                          char **words)
{
    struct scenario_event event = {.site = {.kind = kind, .name = *words++}};
    enum tbus_type type = kind == TBUS_KIND_STACK ? TBUS_TYPE_BYTES : TBUS_TYPE_U64;
    for (uint32_t i = 0; i < tbus_operand_count(kind); i++)
        scenario_add_value(&event, (struct tbus_field){"operand", type}, *words++);
    if (kind == TBUS_KIND_SPAN) {
        event.words[1] = (event.words[1] - event.words[0]) * SCENARIO_TICKS;
        event.words[0] = scenario->ticks - event.words[0] * SCENARIO_TICKS;
    }
    for (; *words; words++) {
        char *name = strsep(words, "=");
        type =
            isdigit((unsigned char)**words) && !strchr(*words, '-') ? TBUS_TYPE_U64 : TBUS_TYPE_STR;
        char *number = strchr(name, ':');
        if (number) {
            *number = '\0';
            type = (enum tbus_type)strtoul(number + 1, NULL, 10);
        }
        if (strcmp(*words, "true") == 0)
            scenario_add_value(&event, (struct tbus_field){name, TBUS_TYPE_BOOL}, "1");
        else
            scenario_add_value(&event, (struct tbus_field){name, type}, *words);
    }
    scenario_write(scenario, &event, false);
}

static inline void scenario_kernel_event(struct scenario *scenario, enum evidence_site site,
                                         char *const *values, uint32_t cpu)
{
    const struct evidence_definition *known = &evidence_sites[site];
    struct scenario_event event = {.site = {.kind = known->kind, .name = known->name}, .cpu = cpu};
    for (const struct tbus_field *field = known->fields; field->name; field++)
        scenario_add_value(&event, *field, *values ? *values++ : "-");
    scenario_write(scenario, &event, true);
}

static inline void scenario_leave(struct scenario *scenario, const char *name, const char *begun)
{
    struct scenario_event event = {.site = {.kind = TBUS_KIND_BEGIN, .name = name},
                                   .end_bits = TBUS_SHAPE_CLOSE};
    if (begun) {
        event.end_bits |= TBUS_SHAPE_STRAY | 1U << TBUS_SHAPE_WORDS_SHIFT;
        event.words[0] = scenario_ticks(begun) & TBUS_STAMP_MASK;
    }
    scenario_write(scenario, &event, false);
}

static inline void scenario_loss(struct scenario *scenario, const char *start, bool of_switches)
{
    struct batch *stream = scenario_stream(scenario, of_switches);
    struct batch loss = *stream;
    loss.loss = of_switches ? TBUS_LOSS_KERNEL : TBUS_LOSS_FULL;
    loss.first_ticks = scenario_ticks(start);
    loss.last_ticks = scenario->ticks;
    stream->from.dropped += 7;
    loss.to = stream->from;
    fabric_raw(scenario->fabric, &loss, NULL);
}

static inline void scenario_exit(struct scenario *scenario)
{
    for (int evidence = 0; evidence < 2; evidence++) {
        struct batch *stream =
            map_get(&scenario->streams, 100 * scenario->pid + scenario->thread, evidence);
        if (stream)
            fabric_exit(scenario->fabric, stream, scenario->ticks);
    }
}

/* Returns false if the verb is none of those for events with a site of their own. */
static inline bool scenario_named_event(struct scenario *scenario, const char *verb, char **words)
{
    for (enum evidence_site site = 0; site < EVIDENCE_SITE_COUNT; site++) {
        if (strcmp(verb, evidence_sites[site].name) == 0) {
            scenario_kernel_event(scenario, site, words, 0);
            return true;
        }
    }
    for (enum tbus_kind kind = TBUS_KIND_MARK; tbus_kind_traits(kind)->name; kind++) {
        if (tbus_kind_traits(kind)->from_program &&
            strcmp(verb, tbus_kind_traits(kind)->name) == 0) {
            scenario_program_event(scenario, kind, words);
            return true;
        }
    }
    return false;
}

static inline void scenario_obey(struct scenario *scenario, const char *verb, char **words)
{
    uint32_t cpu = *words ? (uint32_t)strtoul(*words, NULL, 10) : 0;
    if (strcmp(verb, "leave") == 0)
        scenario_leave(scenario, words[0], words[1]);
    else if (strcmp(verb, "task") == 0)
        scenario_program_event(scenario, TBUS_KIND_TASK, (char *[]){"tracebus.task", *words, NULL});
    else if (strcmp(verb, "in") == 0)
        scenario_kernel_event(scenario, EVIDENCE_SWITCH_IN, words, cpu);
    else if (strcmp(verb, "out") == 0 || strcmp(verb, "preempted") == 0)
        scenario_kernel_event(scenario, EVIDENCE_SWITCH_OUT, (char *[]){*verb == 'p' ? "1" : "0"},
                              cpu);
    else if (strcmp(verb, "polled_in") == 0)
        scenario_kernel_event(scenario, EVIDENCE_POLLED_IN, words, 0);
    else if (strcmp(verb, "polled_out") == 0)
        scenario_kernel_event(scenario, EVIDENCE_POLLED_OUT, (char *[]){"0", *words}, 0);
    else if (strcmp(verb, "lost") == 0 || strcmp(verb, "lost_switches") == 0)
        scenario_loss(scenario, *words, strcmp(verb, "lost") != 0);
    else if (strcmp(verb, "stall") == 0)
        scenario_stream(scenario, false)->stalled_ticks = scenario_ticks(*words);
    else if (strcmp(verb, "name") == 0)
        snprintf(scenario_stream(scenario, false)->thread_name, TBUS_THREAD_NAME_SIZE, "%s",
                 *words);
    else if (strcmp(verb, "exit") == 0)
        scenario_exit(scenario);
    else if (!scenario_named_event(scenario, verb, words))
        errx(1, "no such verb: %s", verb);
}

static inline void scenario_make(const char *path, const char *lines)
{
    struct scenario scenario = {.fabric = fabric_new("host")};
    scenario.fabric->packer.kind_of = scenario_kind_of;
    scenario.fabric->packer.context = &scenario;
    fabric_open(scenario.fabric, "%s", path);
    char *text = xstrdup(lines), *rest = text;
    for (char *line; (line = strsep(&rest, ";\n"));) {
        char *words[SCENARIO_WORDS + 1] = {0};
        for (size_t i = 0; i < SCENARIO_WORDS; i++)
            words[i] = strtok_r(line, " ", &line);
        if (!words[2])
            continue;
        const char *dot = strchr(words[1], '.');
        scenario.ticks = scenario_ticks(words[0]);
        scenario.pid = dot ? (uint32_t)strtoul(words[1], NULL, 10) : 1;
        scenario.thread = (uint32_t)strtoul(dot ? dot + 1 : words[1], NULL, 10);
        scenario_obey(&scenario, words[2], words + 3);
    }
    fabric_close(scenario.fabric, true);
    fabric_free(scenario.fabric);
    map_for_each (entry, &scenario.streams)
        free(entry->value);
    map_free(&scenario.streams);
    free(scenario.sites.items);
    free(text);
}

#endif
