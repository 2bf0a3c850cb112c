/*
 * A process's annotations tell which build each module number stands for, and what names it gave to
 * generated code. They are read as they arrive. A code id resolves to a place, which is cached, and
 * a traced function's event gets a site that has the name and the source line of that place.
 */
#include "libsymbols/symbols.h"

#include <inttypes.h>
#include <stdio.h>

#include "libsymbols/code_names.h"
#include "libsymbols/modules.h"

enum {
    RECENT_BITS = 13
};

/* What a process's annotations have said so far. */
struct process_code {
    size_t annotations_read;
    struct code_names names;
};

/* A short cut from a function's event to its named site. */
struct recent_site {
    uint64_t id;
    const struct tbus_site_info *stored, *named;
    const struct timeline_process *process;
    size_t annotation_count;
};

struct symbols {
    struct tbus_reader *reader;
    struct modules modules;
    bool stacks_may_be_stripped;
    ARRAY(struct process_code) processes; /* by index */
    struct map numbers;                   /* by process and number: its module, or `ambiguous` */
    struct map sites;                     /* by stored site and place */
    struct map embedded;                  /* by process and code id */
    struct stack stack;
    struct timeline_event event;
    uint64_t words[TBUS_MAX_WORDS];
    struct recent_site recent[1 << RECENT_BITS];
};

static char ambiguous; /* two modules of one process have drawn the same number */

struct symbols *symbols_open(struct tbus_reader *reader, const struct symbols_options *options)
{
    struct symbols *symbols = xcalloc(1, sizeof *symbols);
    symbols->reader = reader;
    symbols->stacks_may_be_stripped = options->stacks_may_be_stripped;
    symbols->modules = (struct modules){
        .folders = {.paths = options->folders, .count = options->folder_count},
        .warn = options->warn,
        .context = options->context,
    };
    return symbols;
}

static struct module *module_of(const struct symbols *symbols, uint32_t process, uint64_t id)
{
    void *module = map_get(&symbols->numbers, process, tbus_code_module(id));
    return module == &ambiguous ? NULL : module;
}

static bool has_text_from(const struct annotation *annotation, size_t offset)
{
    return annotation->size > offset && annotation->data[annotation->size - 1] == '\0';
}

static void read_module(struct symbols *symbols, uint32_t process,
                        const struct annotation *annotation)
{
    struct tbus_module_annotation fixed;
    if (!has_text_from(annotation, sizeof fixed))
        return;
    memcpy(&fixed, annotation->data, sizeof fixed);
    if (!(fixed.number & TBUS_MODULE_BIT) || fixed.build_id_size > TBUS_MAX_BUILD_ID ||
        !has_text_from(annotation, sizeof fixed + fixed.build_id_size))
        return;
    const uint8_t *id = annotation->data + sizeof fixed;
    struct build build = {(const char *)id + fixed.build_id_size, id, fixed.build_id_size};
    void *module = modules_add(&symbols->modules, &build);
    void *earlier = map_get(&symbols->numbers, process, fixed.number);
    if (earlier)
        module = earlier != &ambiguous && modules_are_alike(earlier, module) ? earlier : &ambiguous;
    map_put(&symbols->numbers, process, fixed.number, module);
}

static void read_code_name(struct code_names *names, const struct annotation *annotation)
{
    struct tbus_code_name_annotation range;
    if (!has_text_from(annotation, sizeof range))
        return;
    memcpy(&range, annotation->data, sizeof range);
    code_names_add(names, &range, (const char *)annotation->data + sizeof range);
}

static void read_symbol(struct symbols *symbols, uint32_t process,
                        const struct annotation *annotation)
{
    struct tbus_symbol_annotation fixed;
    if (!has_text_from(annotation, sizeof fixed))
        return;
    memcpy(&fixed, annotation->data, sizeof fixed);
    struct module *module = module_of(symbols, process, fixed.id);
    if (module)
        modules_decode_place(&symbols->modules, module, (uint32_t)fixed.id,
                             annotation->data + sizeof fixed, annotation->size - sizeof fixed);
}

static struct process_code *read_new_annotations(struct symbols *symbols,
                                                 const struct timeline_process *process)
{
    struct process_code *code = array_at(&symbols->processes, process->index);
    while (code->annotations_read < process->annotation_count) {
        const struct annotation *annotation = &process->annotations[code->annotations_read++];
        if (annotation->type == TBUS_ANNOTATION_MODULE)
            read_module(symbols, process->index, annotation);
        else if (annotation->type == TBUS_ANNOTATION_CODE_NAME)
            read_code_name(&code->names, annotation);
        else if (annotation->type == TBUS_ANNOTATION_SYMBOL)
            read_symbol(symbols, process->index, annotation);
    }
    return code;
}

static const struct place *place_of(struct symbols *symbols, const struct tbus_event *event,
                                    uint64_t id)
{
    const struct timeline_process *process = timeline_process(event);
    struct process_code *code = read_new_annotations(symbols, process);
    const char *name = code_names_find(&code->names, id, timeline_event(event)->ticks);
    if (name)
        return modules_place_outside(&symbols->modules, name, true);
    struct module *module = module_of(symbols, process->index, id);
    if (module)
        return modules_place(&symbols->modules, module, (uint32_t)id,
                             symbols->stacks_may_be_stripped && event->kind == TBUS_KIND_STACK);
    char address[sizeof "0x" + 2 * sizeof id];
    snprintf(address, sizeof address, "0x%" PRIx64, id);
    return modules_place_outside(&symbols->modules, address, false);
}

__attribute__((noinline)) static void name_site(struct symbols *symbols,
                                                const struct tbus_event *event, uint64_t id,
                                                struct recent_site *recent)
{
    const struct place *place = place_of(symbols, event, id);
    const struct timeline_site *named =
        map_get(&symbols->sites, (uintptr_t)event->site, (uintptr_t)place);
    if (!named) {
        const struct code_frame *host = &place->frames[place->count - 1];
        named = timeline_name_function(symbols->reader, timeline_site(event), host->function,
                                       host->file, host->line);
        map_put(&symbols->sites, (uintptr_t)event->site, (uintptr_t)place, (void *)named);
    }
    const struct timeline_process *process = timeline_process(event);
    bool may_be_renamed = code_names_cover(&read_new_annotations(symbols, process)->names, id);
    *recent = (struct recent_site){id, may_be_renamed ? NULL : event->site, &named->info, process,
                                   process->annotation_count};
}

const struct tbus_event *symbols_name_event(struct symbols *symbols, const struct tbus_event *event)
{
    const struct timeline_process *process = timeline_process(event);
    const uint64_t *words = timeline_event(event)->words;
    uint32_t operands = tbus_operand_count(event->kind);
    uint64_t id = words[operands];
    uint64_t hash = (id + timeline_site(event)->index + ((uint64_t)process->index << 24)) *
                    UINT64_C(0x9e3779b97f4a7c15);
    struct recent_site *recent = &symbols->recent[hash >> (64 - RECENT_BITS)];
    if (recent->id != id || recent->stored != event->site || recent->process != process ||
        recent->annotation_count != process->annotation_count)
        name_site(symbols, event, id, recent);

    symbols->event = *timeline_event(event);
    symbols->event.info.site = recent->named;
    symbols->event.words = words + 1;
    if (operands > 0) {
        memcpy(mempcpy(symbols->words, words, operands * sizeof *words), words + operands + 1,
               recent->named->field_count * sizeof *words);
        symbols->event.words = symbols->words;
    }
    return &symbols->event.info;
}

static size_t depth_of(const struct timeline_event *stack)
{
    return (stack->words[0] >> TBUS_TEXT_SIZE_SHIFT) / sizeof(uint64_t);
}

static uint64_t id_at(const struct timeline_event *stack, size_t index)
{
    uint64_t id;
    memcpy(&id, stack->blob + index * sizeof id, sizeof id);
    return id;
}

const struct stack *symbols_stack(struct symbols *symbols, const struct tbus_event *event)
{
    const struct timeline_event *whole = timeline_event(event);
    struct stack *stack = &symbols->stack;
    size_t depth = 0;
    stack->frames.count = 0;
    for (; depth < depth_of(whole) && id_at(whole, depth) != TBUS_STACK_CUT; depth++) {
        const struct place *place = place_of(symbols, event, id_at(whole, depth));
        for (size_t i = 0; i < place->count; i++)
            *array_push(&stack->frames) = place->frames[i];
    }
    stack->cut = depth < depth_of(whole) || whole->words[0] & TBUS_TEXT_CUT;
    return stack;
}

static void embed_place(struct symbols *symbols, const struct tbus_event *event, uint64_t id)
{
    const struct timeline_process *process = timeline_process(event);
    if (!tbus_code_module(id) || map_get(&symbols->embedded, process->index, id))
        return;
    const struct place *place = place_of(symbols, event, id);
    if (!place->frames[0].named || !place->frames[0].module)
        return;
    map_put(&symbols->embedded, process->index, id, symbols);
    struct buffer bytes = {0};
    buffer_append(&bytes, &(struct tbus_symbol_annotation){id},
                  sizeof(struct tbus_symbol_annotation));
    place_encode(place, &bytes);
    timeline_annotate(
        symbols->reader, process,
        &(struct annotation){TBUS_ANNOTATION_SYMBOL, (uint32_t)bytes.size, bytes.data});
    buffer_free(&bytes);
}

void symbols_embed(struct symbols *symbols, const struct tbus_event *event)
{
    const struct timeline_event *whole = timeline_event(event);
    if (timeline_site(event)->function)
        embed_place(symbols, event, whole->words[tbus_operand_count(event->kind)]);
    for (size_t i = 0; event->kind == TBUS_KIND_STACK && i < depth_of(whole); i++)
        embed_place(symbols, event, id_at(whole, i));
}

void symbols_free(struct symbols *symbols)
{
    for (size_t i = 0; i < symbols->processes.count; i++)
        code_names_free(&symbols->processes.items[i].names);
    modules_free(&symbols->modules);
    map_free(&symbols->numbers);
    map_free(&symbols->sites);
    map_free(&symbols->embedded);
    free(symbols->processes.items);
    free(symbols->stack.frames.items);
    free(symbols);
}
