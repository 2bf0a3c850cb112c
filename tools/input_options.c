/* The options that reading commands share. */
#include <ctype.h>
#include <string.h>
#include <unistd.h>

#include "tools/input.h"
#include "tools/moment.h"

typedef __typeof__((struct input_settings){0}.offsets) offset_list;
typedef __typeof__((struct input_settings){0}.symbol_folders) folder_list;

void option_moment(const struct option_spec *spec, const char *text, void *target)
{
    if (!parse_moment(text, &(struct moment){0}))
        option_refuse(spec, text,
                      "give a time as dump prints it, +1.5s from the start, -1.5s from the end, "
                      "or a date such as 2026-01-31T12:00:05Z, with the year first or the month by "
                      "name, and a zone such as +01:00");
    *(const char **)target = text;
}

static void option_ids(const struct option_spec *spec, const char *text, void *target)
{
    for (const char *at = text;;) {
        char *end;
        unsigned long long id = strtoull(at, &end, 10);
        if (*at < '0' || *at > '9' || id > UINT32_MAX || (*end && *end != ','))
            option_refuse(spec, text, "give a number, or several such as 41,43");
        *array_push((id_list *)target) = (uint32_t)id;
        if (!*end)
            break;
        at = end + 1;
    }
    option_keep(((id_list *)target)->items);
}

static void option_offset(const struct option_spec *spec, const char *text, void *target)
{
    const char *equals = strrchr(text, '=');
    struct tbus_host_offset *offset = array_push((offset_list *)target);
    if (!equals || equals == text || !parse_signed_duration(equals + 1, &offset->nanoseconds))
        option_refuse(spec, text, "give a host and what to add to its clock, such as db1=-250ms");
    offset->host = option_keep(xasprintf("%.*s", (int)(equals - text), text));
    option_keep(((offset_list *)target)->items);
}

static void option_folder(const struct option_spec *spec, const char *text, void *target)
{
    if (access(text, R_OK) != 0)
        option_refuse(spec, text, "give a folder that exists and holds binaries or debug files");
    *array_push((folder_list *)target) = text;
    option_keep(((folder_list *)target)->items);
}

/* Drops the blanks round the text, and then one pair of quotes. */
static char *trimmed(const char *start, const char *end)
{
    while (start < end && isspace((unsigned char)*start))
        start++;
    while (start < end && isspace((unsigned char)end[-1]))
        end--;
    if (end - start >= 2 && (*start == '"' || *start == '\'') && end[-1] == *start) {
        start++;
        end--;
    }
    return option_keep(xasprintf("%.*s", (int)(end - start), start));
}

void option_where(const struct option_spec *spec, const char *text, void *target)
{
    const char *equals = strchr(text, '=');
    const char *name = equals ? trimmed(text, equals) : "";
    if (!*name || strchr("!<>", name[strlen(name) - 1]))
        option_refuse(spec, text, "give a field and the value that it must have, such as user=42");
    const char *value = equals + (equals[1] == '=' ? 2 : 1);
    *array_push((condition_list *)target) =
        field_condition_of(name, trimmed(value, value + strlen(value)));
    option_keep(((condition_list *)target)->items);
}

/* The kernel's own names work too. */
static void option_clock(const struct option_spec *spec, const char *text, void *target)
{
    static const char *const names[][2] = {{"monotonic", "mono"},
                                           {"monotonic_raw", "raw"},
                                           {"boottime", "boot"},
                                           {"realtime", "real"}};
    const char *name = text + (strncasecmp(text, "CLOCK_", 6) == 0 ? 6 : 0);
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (strcasecmp(name, names[i][0]) == 0)
            text = names[i][1];
    option_choice(spec, text, target);
}

#define SETTING(member) offsetof(struct input_settings, member)

const struct option_spec input_options[] = {
    {"from", "TIME", "start at a time as dump prints it, +1s, -1s or a date", option_moment,
     SETTING(from)},
    {"to", "TIME", "stop after that time", option_moment, SETTING(to)},
    {"last", "DURATION", "only this long before the end, or before --to", option_period,
     SETTING(last)},
    {"name", "GLOBS", "only these names, such as 'db.*,-db.lock.*'", option_globs, SETTING(names)},
    {"pid", "PID,...", "only these processes", option_ids, SETTING(pids)},
    {"tid", "TID,...", "only these threads", option_ids, SETTING(tids)},
    {"host", "GLOBS", "only these hosts", option_globs, SETTING(hosts)},
    {"offset", "HOST=DURATION", "correct a host's wall clock, such as db1=-250ms", option_offset,
     SETTING(offsets)},
    {"clock", "mono|raw|boot|real",
     "the clock of all times (mono; real across boots or with --offset)", option_clock,
     SETTING(clock)},
    {"symbols", "DIR", "also look here for binaries and debug files", option_folder,
     SETTING(symbol_folders)},
    {"strict", NULL, "exit with 3 also if events were lost", option_flag, SETTING(strict)},
    {0},
};

const struct option_spec kernel_options[] = {
    {"kernel", NULL, "also use the kernel's evidence: switches, samples, waits", option_flag,
     SETTING(evidence)},
    {0},
};
