#include "writerd/probes/spec.h"

#include <ctype.h>
#include <string.h>

#include "common/alloc.h"
#include "common/code.h"
#include "common/kinds.h"

#define FIELD_FORM "write a field as [NAME=]argN[:TYPE], such as sql=arg0:str"

static char *trim(char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    for (size_t size = strlen(text); size > 0 && isspace((unsigned char)text[size - 1]); size--)
        text[size - 1] = '\0';
    return text;
}

/*
 * Ends `text` at the first `mark` that is not within the brackets of a C++ name, and returns what
 * follows the mark; or NULL if there is none.
 */
static char *split_at(char *text, const char *mark)
{
    int depth = 0;
    for (char *at = text; *at; at++) {
        if (strncmp(at, "operator", 8) == 0 && (at == text || at[-1] == ':' || at[-1] == '=')) {
            at += 7 + strspn(at + 8, " <>=!+-*/%&|^");
        } else if (depth == 0 && strncmp(at, mark, strlen(mark)) == 0) {
            *at = '\0';
            return at + strlen(mark);
        } else {
            depth += (*at == '(' || *at == '<') - (*at == ')' || *at == '>');
        }
    }
    return NULL;
}

static const char *parse_type(const char *text, enum argument_type *type)
{
    static const char *const names[] = {
        [ARGUMENT_STR] = "str",   [ARGUMENT_INT] = "int",     [ARGUMENT_UINT] = "uint",
        [ARGUMENT_LONG] = "long", [ARGUMENT_ULONG] = "ulong", [ARGUMENT_PTR] = "ptr"};
    for (*type = ARGUMENT_STR; *type < ARRAY_SIZE(names); ++*type)
        if (strcasecmp(text, names[*type]) == 0)
            return NULL;
    *type = ARGUMENT_STR;
    return strcasecmp(text, "string") == 0 ? NULL
                                           : "a field's type is str, int, uint, long, ulong or ptr";
}

/* The place of "arg2", "end0" or "ret" among the spec's fields, or NULL. */
static struct field_request *find_field(struct span_spec *spec, const char *source)
{
    if (spec->function && strcmp(source, "ret") == 0)
        return &spec->fields[SIDE_END][0];
    bool of_end = !spec->function && strncmp(source, "end", 3) == 0;
    if ((!of_end && strncmp(source, "arg", 3) != 0) || !isdigit((unsigned char)source[3]))
        return NULL;
    char *rest;
    unsigned long number = strtoul(source + 3, &rest, 10);
    if (*rest || number >= (spec->function ? SPEC_FUNCTION_ARGUMENTS : SPEC_MAX_FIELDS))
        return NULL;
    return &spec->fields[of_end ? SIDE_END : SIDE_BEGIN][number];
}

static const char *parse_field(struct span_spec *spec, char *text)
{
    char *source = split_at(text, "=");
    char *type = split_at(source ? source : text, ":");
    char *name = trim(text);
    struct field_request *field = find_field(spec, source ? trim(source) : name);
    if (!field)
        return spec->function ? "a function has arg0 to arg5, and ret; " FIELD_FORM
                                ", and repeat --span for a second function"
                              : "the probes have arg0 to arg11, and end0 to end11; " FIELD_FORM;
    if (field->name)
        return "an argument can be only one field; leave the second out";
    if (!*name || strlen(name) > TBUS_MAX_NAME || strcmp(name, TBUS_CUT_SHORT_FIELD) == 0)
        return "give the field another name, of 1 to 255 bytes";
    field->name = xstrdup(name);
    return type ? parse_type(trim(type), &field->type) : NULL;
}

static const char *check_fields(const struct field_request *fields)
{
    int strings = 0;
    for (int i = 0; i < SPEC_MAX_FIELDS; i++) {
        strings += fields[i].type == ARGUMENT_STR;
        for (int j = 0; j < i && fields[i].name; j++)
            if (fields[j].name && strcmp(fields[i].name, fields[j].name) == 0)
                return "two fields have one name; rename one";
    }
    return strings > SPEC_MAX_STRINGS ? "a probe can copy at most 3 strings; leave some out" : NULL;
}

/* DTrace's manuals write query-start for the probe query__start. */
static char *probe_name(const char *provider, const char *probe)
{
    char *name = xcalloc(1, strlen(provider) + sizeof ":" + 2 * strlen(probe));
    char *end = stpcpy(stpcpy(name, provider), ":");
    for (; *probe; probe++)
        end = *probe == '-' ? stpcpy(end, "__") : mempcpy(end, probe, 1);
    return name;
}

static const char *parse_target(struct span_spec *spec, char *text)
{
    char *second = split_at(text, "..");
    const char *colon = strchr(text, ':');
    bool has_provider = colon && colon[1] != ':' && !memchr(text, '[', (size_t)(colon - text));
    if (!second && !has_provider) {
        spec->function = xstrdup(trim(text));
        return *spec->function ? NULL : "name a function, such as --span handle_request";
    }
    if (!second || !has_provider)
        return "give a function alone, or two USDT probes as NAME=PROVIDER:PROBE..PROBE; a library "
               "goes in --span-in";
    char *first = trim(split_at(text, ":"));
    char *of_own_provider = split_at(second, ":");
    spec->probes[SIDE_BEGIN] = probe_name(trim(text), first);
    spec->probes[SIDE_END] = of_own_provider ? probe_name(trim(second), trim(of_own_provider))
                                             : probe_name(trim(text), trim(second));
    if (strcmp(spec->probes[SIDE_BEGIN], spec->probes[SIDE_END]) == 0)
        return "a span needs two different probes";
    return NULL;
}

static const char *parse_parts(struct span_spec *spec, char *text)
{
    char *fields = split_at(text, ",");
    char *target = split_at(text, "=");
    const char *fault = parse_target(spec, target ? target : text);
    if (fault)
        return fault;
    const char *unnamed = spec->function ? spec->function : spec->probes[SIDE_BEGIN];
    spec->name = xstrdup(target ? trim(text) : unnamed);
    if (!*spec->name || strlen(spec->name) > TBUS_MAX_NAME)
        return "give the span a name of 1 to 255 bytes, as in NAME=FUNCTION";
    spec->has_fields = fields;
    while (fields && !fault) {
        char *field = fields;
        fields = split_at(field, ",");
        fault = parse_field(spec, field);
    }
    for (int side = 0; side < SIDE_COUNT && !fault; side++)
        fault = check_fields(spec->fields[side]);
    return fault;
}

const char *span_spec_parse(struct span_spec *spec, const char *text)
{
    *spec = (struct span_spec){0};
    char *copy = xstrdup(text);
    const char *fault = parse_parts(spec, trim(copy));
    free(copy);
    return fault;
}

void span_spec_free(struct span_spec *spec)
{
    free(spec->name);
    free(spec->function);
    for (int side = 0; side < SIDE_COUNT; side++) {
        free(spec->probes[side]);
        for (int i = 0; i < SPEC_MAX_FIELDS; i++)
            free(spec->fields[side][i].name);
    }
}
