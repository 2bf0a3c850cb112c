#include "common/options.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/alloc.h"
#include "common/message.h"
#include "common/quantity.h"

enum {
    HELP_COLUMN = 30
};

static _Noreturn void show_help(const struct usage *usage, const struct option_group *groups)
{
    printf("usage: %s %s\n\n%s\n\n", usage->command, usage->synopsis, usage->summary);
    for (; groups->specs; groups++) {
        for (const struct option_spec *spec = groups->specs; spec->name; spec++) {
            int width = spec->letter ? printf("  -%c, ", spec->letter) : printf("  ");
            width += printf("--%s %s", spec->name, spec->value ? spec->value : "");
            if (width >= HELP_COLUMN) {
                putchar('\n');
                width = 0;
            }
            printf("%*s%s\n", HELP_COLUMN - width, "", spec->help);
        }
    }
    printf("%-*s%s\n", HELP_COLUMN, "  -h, --help", "show this text");
    printf("\nexample:\n  %s\n", usage->example);
    exit(STATUS_OK);
}

/* Whether `word` is this option. If it carries a value ("--name=x", "-nx"), sets `*attached`. */
static bool names_option(const char *word, const struct option_spec *spec, const char **attached)
{
    if (word[1] != '-') {
        *attached = word[2] ? word + 2 : NULL;
        return word[1] == spec->letter;
    }
    size_t size = strcspn(word + 2, "=");
    *attached = word[2 + size] ? word + 3 + size : NULL;
    return strlen(spec->name) == size && memcmp(spec->name, word + 2, size) == 0;
}

/* Applies the option at words[0], and returns how many more words it took. */
static int apply_option(char **words, const struct usage *usage, const struct option_group *groups)
{
    if (strcmp(words[0], "--help") == 0 || strcmp(words[0], "-h") == 0)
        show_help(usage, groups);
    for (; groups->specs; groups++) {
        for (const struct option_spec *spec = groups->specs; spec->name; spec++) {
            const char *attached;
            if (!names_option(words[0], spec, &attached))
                continue;
            if (!spec->value && attached)
                die(STATUS_USAGE, "--%s takes no value; leave out '%s'", spec->name, attached);
            if (spec->value && !attached && !words[1])
                die(STATUS_USAGE, "--%s needs a value: --%s %s", spec->name, spec->name,
                    spec->value);
            bool takes_next = spec->value && !attached;
            spec->parse(spec, takes_next ? words[1] : attached,
                        (char *)groups->settings + spec->offset);
            return takes_next;
        }
    }
    die(STATUS_USAGE, "unknown option '%s'; '%s --help' lists the options", words[0],
        usage->command);
}

static bool is_operand(const char *word, const struct usage *usage)
{
    return word[0] != '-' || word[1] == '\0' ||
           (usage->takes_globs && word[1] != '-' && strcmp(word, "-h") != 0);
}

int options_parse(int argc, char **argv, const struct usage *usage,
                  const struct option_group *groups)
{
    int operands = 0;
    bool options_ended = false;
    for (int i = 1; i < argc; i++) {
        if (options_ended || is_operand(argv[i], usage)) {
            argv[operands++] = argv[i];
            options_ended |= usage->stops_at_operand;
        } else if (strcmp(argv[i], "--") == 0) {
            options_ended = true;
        } else {
            i += apply_option(argv + i, usage, groups);
        }
    }
    argv[operands] = NULL;
    return operands;
}

void option_refuse(const struct option_spec *spec, const char *text, const char *remedy)
{
    die(STATUS_USAGE, "--%s cannot be '%s'; %s", spec->name, text, remedy);
}

/* While it can be reached from here, it is no leak to a leak checker either. */
void *option_keep(void *memory)
{
    static ARRAY(void *) kept;
    return *array_push(&kept) = memory;
}

void option_flag(const struct option_spec *spec, const char *text, void *target)
{
    *(bool *)target = true;
}

void option_text(const struct option_spec *spec, const char *text, void *target)
{
    *(const char **)target = text;
}

void option_globs(const struct option_spec *spec, const char *text, void *target)
{
    char **filter = target, *earlier = *filter;
    if (text[strspn(text, ", \t")] == '\0')
        option_refuse(spec, text, "give a name or a pattern, such as 'db.*'");
    *filter = option_keep(earlier ? xasprintf("%s,%s", earlier, text) : xstrdup(text));
}

void option_count(const struct option_spec *spec, const char *text, void *target)
{
    char *end;
    errno = 0;
    *(uint64_t *)target = strtoull(text, &end, 10);
    if (*text < '0' || *text > '9' || *end || errno)
        option_refuse(spec, text, "give a whole number, such as 3");
}

void option_size(const struct option_spec *spec, const char *text, void *target)
{
    if (!tbus_parse_size(text, target))
        option_refuse(spec, text, "give a size, such as 512K, 64M or 1.5G");
}

void option_duration(const struct option_spec *spec, const char *text, void *target)
{
    if (!tbus_parse_duration(text, target))
        option_refuse(spec, text, "give a duration with its unit, such as 250ms, 90s or 1h30m");
}

void option_choice(const struct option_spec *spec, const char *text, void *target)
{
    int place = 1;
    for (const char *choice = spec->value; *choice; place++) {
        size_t size = strcspn(choice, "|");
        if (strlen(text) == size && strncasecmp(choice, text, size) == 0) {
            *(int *)target = place;
            return;
        }
        choice += size + (choice[size] == '|');
    }
    die(STATUS_USAGE, "--%s cannot be '%s'; choose from %s", spec->name, text, spec->value);
}
