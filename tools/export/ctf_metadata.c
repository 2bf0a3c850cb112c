#include "tools/export/ctf_metadata.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

#include "common/kinds.h"
#include "common/ticks.h"
#include "tools/export/arguments.h"
#include "tools/values.h"

enum {
    IDENTIFIER_SIZE = TBUS_MAX_NAME + 16
};

/* The identifiers that one structure has used. Bytes take two: their length has one too. */
struct scope {
    char taken[2 * MAX_ARGUMENTS][IDENTIFIER_SIZE];
    size_t count;
};

static const char types[] =
    "/* CTF 1.8 */\n"
    "typealias integer { size = 8; align = 8; signed = false; } := u8;\n"
    "typealias integer { size = 32; align = 8; signed = false; } := u32;\n"
    "typealias integer { size = 64; align = 8; signed = false; } := u64;\n"
    "typealias integer { size = 32; align = 8; signed = true; } := i32;\n"
    "typealias integer { size = 64; align = 8; signed = true; } := i64;\n"
    "typealias integer { size = 8; align = 8; signed = false; base = 16; } := x8;\n"
    "typealias integer { size = 64; align = 8; signed = false; base = 16; } := x64;\n"
    "typealias floating_point { exp_dig = 11; mant_dig = 53; align = 8; } := f64;\n"
    "typealias enum : u8 { \"false\" = 0, \"true\" = 1 } := boolean;\n"
    "trace {\n"
    "  major = 1; minor = 8; byte_order = le;\n"
    "  packet.header := struct { u32 magic; u32 stream_id; u64 stream_instance_id; };\n"
    "};\n"
    "env { tracer_name = \"tracebus\"; tracer_version = \"" TRACEBUS_VERSION "\"; };\n";

static const char stream[] =
    "stream {\n"
    "  id = 0;\n"
    "  packet.context := struct {\n"
    "    stamp timestamp_begin; stamp timestamp_end; u64 content_size; u64 packet_size;\n"
    "    u64 events_discarded;\n"
    "    x64 _process; u32 _pid; u32 _tid; string _thread; string _host;\n"
    "    string _process_name; string _thread_name;\n"
    "  };\n"
    "  event.header := struct { u32 id; stamp timestamp; };\n"
    "  event.context := struct { kind _kind; i32 _cpu; };\n"
    "};\n";

void ctf_describe_trace(struct output *out, enum tbus_timebase clock, int64_t wall_offset)
{
    static const char *const clock_names[] = {[TBUS_TIME_MONOTONIC] = "monotonic",
                                              [TBUS_TIME_RAW] = "monotonic_raw",
                                              [TBUS_TIME_BOOT] = "boottime",
                                              [TBUS_TIME_REAL] = "realtime"};
    int64_t seconds = wall_offset / SECOND - (wall_offset % SECOND < 0);
    output_text(out, types);
    output_printf(out,
                  "clock { name = %s; freq = 1000000000; offset_s = %" PRId64 "; offset = %" PRId64
                  "; absolute = true; };\n"
                  "typealias integer { size = 64; align = 8; signed = false; "
                  "map = clock.%s.value; } := stamp;\n",
                  clock_names[clock], seconds, wall_offset - seconds * SECOND, clock_names[clock]);

    output_text(out, "typealias enum : u8 {");
    for (enum tbus_kind kind = TBUS_KIND_MARK; kind_name(kind); kind++)
        if (kind != TBUS_KIND_TRIGGER)
            output_printf(out, "%s\n  \"%s\" = %d", kind == TBUS_KIND_MARK ? "" : ",",
                          kind_name(kind), kind);
    output_text(out, "\n} := kind;\n");
    output_text(out, stream);
}

/* Readers print names as they are, so controls stay escaped after the reader has unquoted them. */
static void write_literal(struct output *out, const char *text)
{
    size_t size = strlen(text);
    char *visible = xrealloc(NULL, escape_room(size), 1);
    size = (size_t)(put_visible(visible, text, size) - visible);
    output_commit(out, put_quoted(output_room(out, escape_room(size)), visible, size));
    free(visible);
}

/* The language's own words, and the types above. */
static bool is_keyword(const char *identifier)
{
    static const char keywords[] =
        " align callsite char clock const double enum env event float floating_point int integer "
        "long short signed stream string struct trace typealias typedef unsigned variant void "
        "_Bool _Complex _Imaginary u8 u32 u64 i32 i64 x8 x64 f64 boolean stamp kind ";
    char word[IDENTIFIER_SIZE + 2];
    sprintf(word, " %s ", identifier);
    return strstr(keywords, word);
}

/* Whether a reader gives an earlier field this name. */
static bool is_taken(const struct scope *scope, const char *name)
{
    for (size_t i = 0; i < scope->count; i++)
        if (strcmp(scope->taken[i] + (*scope->taken[i] == '_'), name) == 0)
            return true;
    return false;
}

/* babeltrace2 also refuses an identifier that equals an earlier one without its underscore. */
static bool is_refused(const struct scope *scope, const char *identifier)
{
    return is_keyword(identifier) || is_taken(scope, identifier);
}

/* Readers strip the leading underscore, which keeps most names clear of the language's keywords. */
static const char *new_identifier(struct scope *scope, const char *name, const char *suffix)
{
    char *identifier = scope->taken[scope->count];
    int size = sprintf(identifier, "_%.*s%s", TBUS_MAX_NAME, *name ? name : "_", suffix);
    for (char *at = identifier; *at; at++)
        if (!isalnum((unsigned char)*at))
            *at = '_';
    const char *bare = identifier + 1;
    if (is_refused(scope, identifier) && isalpha((unsigned char)*bare) &&
        !is_refused(scope, bare)) {
        memmove(identifier, bare, (size_t)size);
    } else {
        for (int number = 2; is_refused(scope, identifier) || is_taken(scope, bare); number++)
            sprintf(identifier + size, "_%d", number);
    }
    scope->count++;
    return identifier;
}

static void write_field(struct output *out, struct scope *scope,
                        const struct tbus_field_value *field)
{
    static const char *const type_names[] = {
        [TBUS_TYPE_I64] = "i64",      [TBUS_TYPE_U64] = "u64", [TBUS_TYPE_F64] = "f64",
        [TBUS_TYPE_BOOL] = "boolean", [TBUS_TYPE_PTR] = "x64", [TBUS_TYPE_STR] = "string",
        [TBUS_TYPE_FUNCTION] = "x64",
    };
    const char *identifier = new_identifier(scope, field->name, "");
    if (field->type == TBUS_TYPE_BYTES) {
        const char *length = new_identifier(scope, field->name, "_length");
        output_printf(out, " u32 %s; x8 %s[%s];", length, identifier, length);
    } else {
        output_printf(out, " %s %s;", type_names[field->type], identifier);
    }
}

void ctf_describe_event(struct output *out, uint32_t id, const char *name,
                        const struct tbus_site_info *site, const struct tbus_field_value *fields,
                        size_t field_count)
{
    output_printf(out, "event { id = %" PRIu32 "; stream_id = 0; name = ", id);
    write_literal(out, name);
    if (site->file && *site->file) {
        char *place = xasprintf("%s:%" PRIu32, site->file, site->line);
        output_text(out, "; model.emf.uri = ");
        write_literal(out, place);
        free(place);
    }
    output_text(out, "; fields := struct {");
    struct scope scope;
    scope.count = 0;
    for (size_t i = 0; i < field_count; i++)
        write_field(out, &scope, &fields[i]);
    output_text(out, " }; };\n");
}
