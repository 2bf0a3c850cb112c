/* tracebus probes: what --span can probe in a program or a running process. */
#include <errno.h>

#include "common/glob.h"
#include "common/message.h"
#include "common/options.h"
#include "libsymbols/demangle.h"
#include "libsymbols/probes/lookup.h"
#include "tools/commands.h"
#include "tools/output.h"
#include "tools/record/programs.h"

struct probe_listing {
    const char *names;
    bool usdt_only;
    struct output out;
};

struct probe_row {
    char *name;
    const char *arguments; /* NULL for a function */
};

static const struct usage usage = {
    .command = "tracebus probes",
    .synopsis = "[--name GLOBS] [--usdt] PROGRAM|LIBRARY|PID",
    .summary = "Lists the USDT probes and the functions that --span can use, with the libraries'.",
    .example = "tracebus probes --name '*Command' redis-server",
};

static const struct option_spec options[] = {
    {"name", "GLOBS", "only these names, such as 'query*'", option_globs,
     offsetof(struct probe_listing, names)},
    {"usdt", NULL, "only USDT probes", option_flag, offsetof(struct probe_listing, usdt_only)},
    {0},
};

static void load_program(struct elf_program *program, const char *operand)
{
    if (*operand && !operand[strspn(operand, "0123456789")]) {
        long pid = strtol(operand, NULL, 10);
        int error = pid <= INT32_MAX ? program_add_family(program, (pid_t)pid) : -ENOENT;
        if (error == -ENOENT)
            die(STATUS_FAILURE, "there is no process %s; put ./ before a file of that name",
                operand);
        if (error || program->files.count == 0)
            die(STATUS_FAILURE, "cannot read the code of process %s; run this as root, with sudo",
                operand);
        return;
    }
    char *path = find_program(operand);
    int error = path ? program_add_file(program, path) : -ENOENT;
    if (error)
        die(STATUS_FAILURE,
            "cannot read %s: %s; give a pid, or a program or library for x86-64 "
            "that is not a script",
            path ? path : operand, strerror(-error));
    program_add_libraries(program, path);
    free(path);
}

/* A glob may leave out what --span may: the provider, the scopes and the parameters. */
static bool is_selected(const struct probe_listing *listing, const char *whole, const char *bare)
{
    if (!listing->names)
        return true;
    bool selected = tbus_filter_allows(listing->names, whole);
    for (const char *part = bare; part; part = strchr(part, ':')) {
        part += strspn(part, ":");
        selected = tbus_filter_amend(listing->names, part, selected);
    }
    return selected;
}

static int compare_rows(const void *a, const void *b)
{
    const struct probe_row *first = a, *second = b;
    int by_kind = !first->arguments - !second->arguments;
    return by_kind ? by_kind : strcmp(first->name, second->name);
}

/* Shows "-4@%eax 8@%rbx" as "(arg0:i32 arg1:u64)". */
static void print_arguments(struct output *out, const char *arguments)
{
    output_char(out, '(');
    for (int number = 0; *(arguments += strspn(arguments, " ")); number++) {
        char *rest;
        long size = strtol(arguments, &rest, 10);
        char kind = size < 0 ? 'i' : 'u';
        output_printf(out, "%sarg%d:%c%ld", number ? " " : "", number, *rest == 'f' ? 'f' : kind,
                      8 * labs(size % 100));
        arguments += strcspn(arguments, " ");
    }
    output_char(out, ')');
}

/* Returns how many rows it printed. */
static size_t list_file(struct probe_listing *listing, const struct elf_file *file)
{
    ARRAY(struct probe_row) rows = {0};
    for (size_t i = 0; i < file->usdt.count; i++) {
        const struct usdt_site *site = &file->usdt.items[i];
        if (is_selected(listing, site->name, site->name))
            *array_push(&rows) =
                (struct probe_row){.name = xstrdup(site->name), .arguments = site->arguments};
    }
    for (size_t i = 0; i < file->symbols.count && !listing->usdt_only; i++) {
        const struct elf_symbol *symbol = &file->symbols.items[i];
        if (!lookup_is_entry(symbol) || symbol->type != STT_FUNC)
            continue;
        char *whole = demangle(symbol->name), *bare = demangle_without_parameters(symbol->name);
        if (is_selected(listing, whole, bare))
            *array_push(&rows) = (struct probe_row){.name = xstrdup(whole)};
        free(whole);
        free(bare);
    }
    if (rows.count > 0)
        qsort(rows.items, rows.count, sizeof *rows.items, compare_rows);

    struct output *out = &listing->out;
    for (size_t i = 0; i < rows.count; i++) {
        const struct probe_row *row = &rows.items[i];
        if (i > 0 && compare_rows(row, row - 1) == 0)
            continue;
        output_visible(out, file->path);
        output_text(out, row->arguments ? "  usdt      " : "  function  ");
        output_visible(out, row->name);
        if (row->arguments) {
            output_char(out, ' ');
            print_arguments(out, row->arguments);
        }
        output_char(out, '\n');
    }
    for (size_t i = 0; i < rows.count; i++)
        free(rows.items[i].name);
    free(rows.items);
    return rows.count;
}

static void say_none_found(const struct probe_listing *listing, const struct elf_program *program,
                           const char *operand)
{
    bool is_typo;
    char *nearest = listing->names
                        ? lookup_nearest(program, listing->names, listing->usdt_only, &is_typo)
                        : NULL;
    say("%s has no such %s%s%s", operand,
        listing->usdt_only ? "USDT probes"
                           : "functions or USDT probes; a function may also be inlined, or "
                             "stripped with no debug package",
        nearest ? "; the nearest: " : "", nearest ? nearest : "");
    free(nearest);
}

int probes_main(int argc, char **argv)
{
    static struct probe_listing listing;
    static struct elf_program program;
    if (options_parse(argc, argv, &usage, (struct option_group[]){{options, &listing}, {0}}) != 1)
        die(STATUS_USAGE, "probes needs one program, library or pid; names go in --name");
    load_program(&program, argv[0]);

    output_open(&listing.out, "-");
    size_t rows = 0;
    for (size_t i = 0; i < program.files.count; i++)
        rows += list_file(&listing, program.files.items[i]);
    output_close(&listing.out);
    if (rows == 0)
        say_none_found(&listing, &program, argv[0]);
    program_free(&program);
    return STATUS_OK;
}
