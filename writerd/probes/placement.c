#include "writerd/probes/placement.h"

#include <errno.h>
#include <string.h>

#include "common/code.h"
#include "common/message.h"
#include "writerd/probes/resolve.h"

enum {
    MOST_SPANS = 64,
};

static void add_site(struct placement *placement, const char *name, enum tbus_kind kind,
                     const struct tbus_field *fields, uint32_t count)
{
    struct site_definition *site = &placement->sites[placement->site_count++];
    *site = (struct site_definition){.kind = kind, .name = name, .file = "", .field_count = count};
    memcpy(site->fields, fields, count * sizeof *fields);
}

/* The first file in which a span is found decides its fields. Returns NULL or a message. */
static char *choose_fields(struct placement *placement, struct probed_span *span,
                           const struct probe_points *points)
{
    const struct span_spec *spec = &span->spec;
    for (int side = 0; side < SIDE_COUNT; side++) {
        int absent = arguments_choose(&span->arguments[side], spec, side, points);
        if (absent >= 0)
            return xasprintf("%s has no argument %d that the kernel can read; 'tracebus probes' "
                             "shows its arguments, which count from 0",
                             spec->probes[side], absent);
    }
    span->is_placed = true;
    span->first_site = (uint32_t)placement->site_count;
    for (int side = 0; side < SIDE_COUNT; side++)
        add_site(placement, spec->name, side == SIDE_BEGIN ? TBUS_KIND_BEGIN : TBUS_KIND_END,
                 span->arguments[side].fields, span->arguments[side].count);
    add_site(placement, spec->name, TBUS_KIND_END,
             &(struct tbus_field){.name = TBUS_CUT_SHORT_FIELD, .type = TBUS_TYPE_BOOL}, 1);
    return NULL;
}

/* Makes one tracepoint of the points that have this role, if there are any. Returns 0 or -errno. */
static int define_role(struct placement *placement, struct probed_span *span,
                       const struct probe_points *points, enum probe_role role)
{
    uint32_t number = placement->events_defined++;
    bool has_points = false;
    for (size_t i = 0; i < points->list.count; i++) {
        const struct probe_point *point = &points->list.items[i];
        if (point->role != role)
            continue;
        char *arguments = arguments_fetch_text(&span->arguments[probe_side(role)], point);
        int error =
            arguments ? uprobes_define(&placement->uprobes, number, point, arguments) : -EINVAL;
        free(arguments);
        if (error && error != -EEXIST)
            return error;
        has_points = true;
    }
    struct probe_tracepoint tracepoint = {.span = span, .role = role};
    int error = has_points ? uprobes_describe(&placement->uprobes, number, &tracepoint.event) : 0;
    if (has_points && !error)
        *array_push(&placement->tracepoints) = tracepoint;
    return error;
}

static void report_tail_calls(const struct span_spec *spec, const struct probe_points *points)
{
    const char *left_out = NULL;
    bool escapes = false;
    for (size_t i = 0; i < points->list.count; i++) {
        const struct probe_point *point = &points->list.items[i];
        escapes |= point->role == PROBE_ESCAPE;
        left_out = left_out ? left_out : point->left_out;
    }
    if (escapes)
        say("%s can end in a jump that cannot be followed, so some calls may be incomplete; its "
            "caller may serve better",
            spec->function);
    if (left_out)
        say("where %s ends in a jump to %s, its span ends at that jump; a probe beyond would slow "
            "every call of %s",
            spec->function, left_out, left_out);
}

/* Returns NULL or a message. */
static char *define_points(struct placement *placement, struct probed_span *span,
                           const struct probe_points *points)
{
    char *fault = span->is_placed ? NULL : choose_fields(placement, span, points);
    for (int role = 0; role < PROBE_ROLES && !fault; role++) {
        int error = define_role(placement, span, points, role);
        if (error)
            fault = xasprintf("the kernel refuses a probe in %s: %s; error_log in tracefs may say "
                              "why",
                              points->list.items[0].file->path, strerror(-error));
    }
    if (!fault)
        report_tail_calls(&span->spec, points);
    return fault;
}

/* Keeps the points only if the span is to begin in a file in which it does not yet. */
static void drop_known(struct probed_span *span, struct probe_points *points)
{
    size_t kept = 0;
    bool is_new = false;
    for (size_t i = 0; i < points->list.count; i++) {
        struct probe_point point = points->list.items[i];
        if (map_get(&span->files, point.file->device, point.file->inode))
            continue;
        is_new |= probe_side(point.role) == SIDE_BEGIN;
        points->list.items[kept++] = point;
    }
    points->list.count = is_new ? kept : 0;
    for (size_t i = 0; i < points->list.count; i++)
        if (probe_side(points->list.items[i].role) == SIDE_BEGIN)
            map_put(&span->files, points->list.items[i].file->device,
                    points->list.items[i].file->inode, span);
}

/* Returns whether the span has new probes. */
static bool place_while_running(struct placement *placement, struct probed_span *span,
                                const struct elf_program *program)
{
    struct probe_points points = {0};
    char *fault = resolve_span(&points, &span->spec, program);
    drop_known(span, &points);
    bool is_new = points.list.count > 0;
    if (!fault && is_new)
        fault = define_points(placement, span, &points);
    if (fault && (is_new || !span->is_placed))
        say("%s", fault);
    is_new &= !fault;
    free(fault);
    free(points.list.items);
    return is_new;
}

void placement_search_process(struct placement *placement, pid_t pid)
{
    struct elf_program program = {0};
    program_add_process(&program, pid, &placement->searched);
    for (size_t i = 0; i < placement->spans.count; i++)
        place_while_running(placement, &placement->spans.items[i], &program);
    program_free(&program);
}

void placement_search_mapped(struct placement *placement, pid_t pid, const char *path,
                             uint64_t inode)
{
    /* Reading symbols holds up the reading of hits, so a library is opened only if it may serve. */
    bool may_serve = !strstr(path, ".so.");
    for (size_t i = 0; i < placement->spans.count; i++)
        may_serve |= !placement->spans.items[i].is_placed;
    if (!may_serve)
        return;
    struct elf_program program = {0};
    program_add_mapped(&program, pid, path, inode, &placement->searched);
    for (size_t i = 0; i < placement->spans.count && program.files.count > 0; i++) {
        struct probed_span *span = &placement->spans.items[i];
        /* A library's function of the same name is not the one that was found and meant. */
        bool is_wanted = !span->is_placed || program.files.items[0]->is_executable;
        if (is_wanted && place_while_running(placement, span, &program))
            say("found %s in %s only as that ran, so its first spans may be missing; to have them "
                "all, add --span-in %s",
                span->spec.name, path, path);
    }
    program_free(&program);
}

static void parse_specs(struct placement *placement, const struct text_list *specs)
{
    if (specs->texts.count > MOST_SPANS)
        die(STATUS_USAGE, "--span is given too often; give at most %d", MOST_SPANS);
    for (size_t i = 0; i < specs->texts.count; i++) {
        const char *text = specs->texts.items[i];
        bool is_repeated = false;
        for (size_t j = 0; j < i; j++)
            is_repeated |= strcmp(text, specs->texts.items[j]) == 0;
        const char *fault =
            is_repeated ? NULL : span_spec_parse(&array_push(&placement->spans)->spec, text);
        if (fault)
            die(STATUS_USAGE, "--span cannot be '%s'; %s", text, fault);
    }
    placement->sites = xcalloc(SPAN_SITES * placement->spans.count, sizeof *placement->sites);
}

static void load_named_program(struct elf_program *program, const struct settings *settings)
{
    for (size_t i = 0; i < settings->span_files.texts.count; i++) {
        const char *path = settings->span_files.texts.items[i];
        int error = program_add_file(program, path);
        if (error)
            die(STATUS_USAGE,
                "cannot look for probes in %s: %s; give a program or library for "
                "x86-64",
                path, strerror(-error));
    }
    for (size_t i = 0; i < settings->span_files.texts.count; i++)
        program_add_libraries(program, settings->span_files.texts.items[i]);
    if (settings->attach)
        program_add_family(program, (pid_t)settings->attach);
}

static void open_uprobes(struct placement *placement)
{
    int error = uprobes_open(&placement->uprobes);
    if (error == -EACCES || error == -EPERM)
        die(STATUS_FAILURE,
            "--span needs the kernel's uprobes, which only root may set: %s; use "
            "sudo, or in a container add CAP_SYS_ADMIN and CAP_SYS_PTRACE",
            strerror(-error));
    if (error)
        die(STATUS_FAILURE,
            "cannot open uprobe_events in tracefs: %s; --span needs a kernel with "
            "CONFIG_UPROBE_EVENTS",
            strerror(-error));
}

/* Returns the span's points. It exits unless there are some, or they may yet come. */
static struct probe_points resolve_at_start(const struct span_spec *spec,
                                            const struct elf_program *program, bool is_running)
{
    struct probe_points points = {0};
    char *fault = resolve_span(&points, spec, program);
    bool may_come = false;
    if (!fault && points.list.count == 0 && program->files.count > 0)
        fault = resolve_describe_absence(spec, program, &may_come);
    if (fault && (is_running || !may_come))
        die(STATUS_USAGE, "%s", fault);
    if (fault)
        say("%s; going on, in case it is loaded later", fault);
    free(fault);
    return points;
}

void placement_start(struct placement *placement, const struct settings *settings)
{
    static struct elf_program program; /* still reachable if we exit */
    static struct probe_points points[MOST_SPANS];
    parse_specs(placement, &settings->spans);
    load_named_program(&program, settings);
    size_t count = placement->spans.count;
    for (size_t i = 0; i < count; i++)
        points[i] = resolve_at_start(&placement->spans.items[i].spec, &program, settings->attach);

    open_uprobes(placement);
    for (size_t i = 0; i < count; i++) {
        struct probed_span *span = &placement->spans.items[i];
        drop_known(span, &points[i]);
        char *fault = points[i].list.count ? define_points(placement, span, &points[i]) : NULL;
        if (fault) {
            uprobes_close(&placement->uprobes);
            die(STATUS_FAILURE, "%s", fault);
        }
        free(points[i].list.items);
    }
    program_note_known(&program, &placement->searched);
    program_free(&program);
}

void placement_stop(struct placement *placement)
{
    uprobes_close(&placement->uprobes);
    for (size_t i = 0; i < placement->spans.count; i++) {
        struct probed_span *span = &placement->spans.items[i];
        if (!span->is_placed)
            say("no watched process had anything to probe for --span %s; check it with 'tracebus "
                "probes'",
                span->spec.name);
        span_spec_free(&span->spec);
        map_free(&span->files);
    }
    free(placement->spans.items);
    free(placement->tracepoints.items);
    free(placement->sites);
    map_free(&placement->searched);
}
