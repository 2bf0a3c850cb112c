#include "libsegment/reader/names.h"

#include <stdio.h>
#include <xxhash.h>

#include "libsegment/codec.h"
#include "libsegment/intern.h"

#define FIRST_MADE_UP_NUMBER (UINT32_C(1) << 31) /* above any that libbus gives a thread */

static const char *copy_text(char **room, const char *text)
{
    const char *copy = *room;
    *room = stpcpy(*room, text) + 1;
    return copy;
}

static uint32_t name_index_of(struct names *names, struct known_site *known)
{
    const char *name = known->site.info.name;
    const struct known_site *first = intern_find(&names->site_names, name, strlen(name));
    if (first)
        return first->site.name_index;
    intern_add(&names->site_names, name, strlen(name), known);
    return (uint32_t)names->site_names.count - 1;
}

static bool is_named_by_function(const struct site_definition *definition)
{
    uint32_t operands = tbus_operand_count(definition->kind);
    return tbus_kind_traits(definition->kind)->named_by_function &&
           definition->field_count > operands &&
           definition->fields[operands].type == TBUS_TYPE_FUNCTION;
}

static unsigned contents_of(const struct site_definition *definition)
{
    const struct tbus_kind_traits *traits = tbus_kind_traits(definition->kind);
    if (!traits->from_program)
        return traits->family == TBUS_FAMILY_SWITCH ? CONTENT_SWITCHES : 0;
    return (definition->notice ? CONTENT_NOTICES : CONTENT_EVENTS) |
           (traits->family == TBUS_FAMILY_BACKDATED ? CONTENT_BACKDATED : 0);
}

static bool ends_scope(enum site_role role)
{
    return role == ROLE_SCOPE_END || role == ROLE_STRAY_END || role == ROLE_NAMED_END;
}

static struct known_site *new_site(const struct site_definition *definition, enum site_role role,
                                   size_t text_size)
{
    uint32_t count = definition->field_count, operands = tbus_operand_count(definition->kind);
    struct known_site *known =
        xcalloc(1, sizeof *known + count * sizeof *known->fields + text_size);
    char *room = (char *)&known->fields[count];
    for (uint32_t i = 0; i < count; i++) {
        known->fields[i].name = copy_text(&room, definition->fields[i].name);
        known->fields[i].type = definition->fields[i].type;
        known->text_words |= (uint64_t)tbus_type_is_text(known->fields[i].type) << i;
    }
    known->word_count = count;
    known->plain = operands == 0 && known->text_words == 0 && role != ROLE_NAMED_END;
    known->role = role;
    known->contents = contents_of(definition);

    bool trigger = definition->kind == TBUS_KIND_TRIGGER;
    known->site = (struct timeline_site){
        .info = {.fields = known->fields + operands,
                 .field_count = count - operands,
                 .line = definition->line,
                 .notice = definition->notice,
                 .evidence = role == ROLE_EVIDENCE},
        .kind = trigger ? TBUS_KIND_MARK : definition->kind,
        .counted = known->contents & CONTENT_EVENTS && role != ROLE_EVIDENCE,
        .trigger = trigger,
        .scoped = ends_scope(role),
        .stray = role == ROLE_STRAY_END || role == ROLE_NAMED_END,
        .named = role == ROLE_NAMED_END,
        .function = is_named_by_function(definition),
    };
    known->site.info.name = copy_text(&room, definition->name);
    known->site.info.file = copy_text(&room, definition->file);
    return known;
}

static struct known_site *intern_site(struct names *names, struct site_definition *definition,
                                      enum site_role role)
{
    definition->id = 0;
    names->scratch.size = 0;
    encode_site(&names->scratch, role, definition);
    struct known_site *known = intern_find(&names->sites, names->scratch.data, names->scratch.size);
    if (!known) {
        known = new_site(definition, role, names->scratch.size);
        known->site.index = (uint32_t)names->sites.count;
        known->site.name_index = name_index_of(names, known);
        names->has_functions |= known->site.function;
        if (known->site.kind == TBUS_KIND_BEGIN)
            map_put(&names->span_names, known->site.name_index, 0, known);
        intern_add(&names->sites, names->scratch.data, names->scratch.size, known);
    }
    return known;
}

struct known_site *names_site(struct names *names, const struct site_definition *definition)
{
    struct site_definition copy = *definition;
    return intern_site(names, &copy, ROLE_PLAIN);
}

void timeline_define_site(const struct timeline_site *site, struct site_definition *definition)
{
    const struct known_site *known = (const struct known_site *)site;
    definition->line = site->info.line;
    definition->kind = site->trigger ? TBUS_KIND_TRIGGER : site->kind;
    definition->notice = site->info.notice;
    definition->name = site->info.name;
    definition->file = site->info.file;
    definition->field_count = known->word_count;
    memcpy(definition->fields, known->fields, known->word_count * sizeof *known->fields);
}

struct known_site *names_site_in_role(struct names *names, struct known_site *site,
                                      enum site_role role)
{
    if (role == ROLE_PLAIN)
        return site;
    if (!site->in_role[role]) {
        struct site_definition definition;
        timeline_define_site(&site->site, &definition);
        if (ends_scope(role)) {
            definition.kind = TBUS_KIND_END;
            definition.field_count = 0;
        }
        site->in_role[role] = intern_site(names, &definition, role);
    }
    return site->in_role[role];
}

struct known_site *names_unknown_site(struct names *names, uint32_t id)
{
    char name[32];
    snprintf(name, sizeof name, "unknown.%u", id);
    return intern_site(names,
                       &(struct site_definition){.kind = TBUS_KIND_MARK, .name = name, .file = ""},
                       ROLE_PLAIN);
}

struct known_site *names_loss_site(struct names *names)
{
    return intern_site(names,
                       &(struct site_definition){.kind = TBUS_KIND_LOST, .name = "", .file = ""},
                       ROLE_PLAIN);
}

const struct timeline_site *names_function_site(struct names *names,
                                                const struct timeline_site *like, const char *name,
                                                const char *file, uint32_t line)
{
    struct site_definition definition;
    timeline_define_site(like, &definition);
    definition.name = name;
    definition.file = file ? file : "";
    definition.line = line;
    if (like->function) {
        uint32_t at = tbus_operand_count(like->kind);
        memmove(&definition.fields[at], &definition.fields[at + 1],
                (--definition.field_count - at) * sizeof *definition.fields);
    }
    struct known_site *known =
        intern_site(names, &definition, ((const struct known_site *)like)->role);
    known->site.names_function = true;
    return &known->site;
}

struct known_process *names_process(struct names *names, const struct origin *origin,
                                    const struct source *source)
{
    struct known_process *known = map_get(&names->processes, source->process, (uintptr_t)origin);
    if (!known) {
        size_t name_size = strlen(source->name) + 1;
        known = xcalloc(1, sizeof *known + name_size);
        known->process = (struct timeline_process){
            .info = {source->process, memcpy(known + 1, source->name, name_size), origin->host,
                     source->pid},
            .index = (uint32_t)names->processes.count,
            .origin = origin,
        };
        map_put(&names->processes, source->process, (uintptr_t)origin, known);
    }
    return process_after_joins(known);
}

void names_annotate(struct names *names, struct known_process *process,
                    const struct annotation *annotation)
{
    uint64_t hash = XXH3_64bits_withSeed(annotation->data, annotation->size, annotation->type);
    if (map_get(&names->annotations, process->process.index, hash))
        return;
    uint8_t *data = xmemdup(annotation->data, annotation->size);
    map_put(&names->annotations, process->process.index, hash, data);
    *array_push(&process->annotations) =
        (struct annotation){annotation->type, annotation->size, data};
    process->process.annotations = process->annotations.items;
    process->process.annotation_count = process->annotations.count;
}

void names_join_processes(struct names *names, struct known_process *process, uint64_t former)
{
    const struct tbus_process info = process->process.info;
    struct known_process *earlier =
        names_process(names, process->process.origin,
                      &(struct source){.process = former, .pid = info.pid, .name = info.name});
    if (earlier == process || (earlier->in_use && process->in_use))
        return;
    struct known_process *kept = earlier->in_use ? earlier : process;
    struct known_process *dropped = earlier->in_use ? process : earlier;
    kept->process.info = info;
    kept->process.former = former;
    for (size_t i = 0; i < dropped->annotations.count; i++)
        names_annotate(names, kept, &dropped->annotations.items[i]);
    dropped->joined = kept;
}

struct known_thread *names_hold_thread(struct names *names, struct known_process *process,
                                       uint32_t number, uint32_t tid)
{
    uint64_t key = tid ? tid : (uint64_t)number << 32;
    struct known_thread *known = map_get(&names->threads, (uintptr_t)process, key);
    if (!known) {
        if (number == 0 && tid != 0)
            number = FIRST_MADE_UP_NUMBER | names->numbers_made_up++;
        known = xcalloc(1, sizeof *known);
        known->key = key;
        known->thread.info = (struct tbus_thread){&process->process.info, known->name, number, tid};
        known->thread.slot = names->free_slots.count
                                 ? names->free_slots.items[--names->free_slots.count]
                                 : (uint32_t)names->threads.count;
        map_put(&names->threads, (uintptr_t)process, key, known);
        process->in_use = true;
    }
    known->streams++;
    return known;
}

void names_release_thread(struct names *names, struct known_thread *thread, int64_t gone_at)
{
    bool exited = gone_at != INT64_MAX;
    thread->thread.gone_at = gone_at;
    thread->thread.exited = (thread->thread.exited || exited) && !thread->outlives_window;
    if (--thread->streams > 0)
        return;
    if (thread->seen && names->thread_ended)
        names->thread_ended(names->context, &thread->thread);
    *array_push(&names->free_slots) = thread->thread.slot;
    map_remove(&names->threads, (uintptr_t)thread->thread.info.process, thread->key);
    free(thread);
}

void names_free(struct names *names)
{
    map_for_each (entry, &names->processes)
        free(((struct known_process *)entry->value)->annotations.items);
    intern_free(&names->processes);
    intern_free(&names->annotations);
    intern_free(&names->sites);
    map_free(&names->site_names);
    map_free(&names->span_names);
    map_free(&names->threads);
    free(names->free_slots.items);
    buffer_free(&names->scratch);
}
