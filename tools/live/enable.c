/* tracebus enable and disable: amend the filter of every process on the bus, present and future. */
#include "common/buffer.h"
#include "common/glob.h"
#include "common/message.h"
#include "libcontrol/admin.h"
#include "tools/commands.h"
#include "tools/live/live_bus.h"

static const struct usage enable_usage = {
    .command = "tracebus enable",
    .synopsis = "[OPTIONS] GLOBS...",
    .summary = "Turns on the events whose names match, in running and in later processes.\n"
               "A glob with a leading - is turned off instead, and the last match wins.",
    .example = "tracebus enable 'db.*,-db.lock.*'",
    .takes_globs = true,
};

static const struct usage disable_usage = {
    .command = "tracebus disable",
    .synopsis = "[OPTIONS] GLOBS...",
    .summary = "Turns off the events whose names match, in running and in later processes.\n"
               "A glob with a leading - is turned on instead, and the last match wins.",
    .example = "tracebus disable 'db.lock.*'",
    .takes_globs = true,
};

static const struct option_spec reset_options[] = {
    {"reset", NULL, "first undo every earlier enable and disable", option_flag},
    {0},
};

/* Errs towards no. Without a `?`, only a star of `later` can match a wildcard of `earlier`. */
static bool covers(const struct tbus_glob *later, const struct tbus_glob *earlier)
{
    char text[TBUS_FILTER_SIZE] = "";
    memcpy(text, earlier->text, earlier->size);
    if (memchr(later->text, '?', later->size) && strchr(text, '*'))
        return later->size == earlier->size && memcmp(later->text, text, later->size) == 0;
    return tbus_glob_matches(later, text);
}

static void append_glob(struct buffer *text, const struct tbus_glob *glob)
{
    buffer_append(text, ",", text->size > 0);
    buffer_append(text, "-", glob->excludes);
    buffer_append(text, glob->text, glob->size);
}

/* Drops what the new glob overrules, so that switching to and fro never fills the filter. */
static void amend(char live[TBUS_FILTER_SIZE], const struct tbus_glob *glob)
{
    struct buffer text = {0};
    const char *rest = live;
    for (struct tbus_glob earlier; tbus_glob_next(&rest, &earlier);)
        if (!covers(glob, &earlier))
            append_glob(&text, &earlier);
    append_glob(&text, glob);
    buffer_append(&text, "", 1);
    if (text.size > TBUS_FILTER_SIZE)
        die(STATUS_FAILURE, "the filter would pass %d bytes; use wider globs, or add --reset",
            TBUS_FILTER_SIZE - 1);
    memcpy(live, text.data, text.size);
    buffer_free(&text);
}

static char *join_globs(char *const *words)
{
    struct buffer text = {0};
    for (; *words; words++) {
        const char *rest = *words;
        for (struct tbus_glob glob; tbus_glob_next(&rest, &glob);) {
            if (glob.size == 0 || glob.text[0] == '-')
                die(STATUS_USAGE, "'%s' has a stray -; put one before a glob, as in 'db.*,-db.x'",
                    *words);
            append_glob(&text, &glob);
        }
    }
    buffer_append(&text, "", 1);
    return (char *)text.data;
}

static void change_filter(struct live_bus *live, const char *globs, bool disable, bool reset)
{
    struct tbus_filter filter;
    int error = admin_edit_filter(&live->bus, live->fd, &filter);
    if (error)
        die(STATUS_FAILURE, "%s", admin_error_text(&live->bus, error));
    if (reset)
        filter.live[0] = '\0';
    const char *rest = globs;
    for (struct tbus_glob glob; tbus_glob_next(&rest, &glob);) {
        glob.excludes ^= disable;
        amend(filter.live, &glob);
    }
    char *action = xasprintf("%s%s", disable ? "disable" : "enable", reset ? " --reset" : "");
    admin_note_change(&live->bus, action, globs);
    admin_commit_filter(&live->bus, live->fd, &filter);
    free(action);
}

static int run(int argc, char **argv, const struct usage *usage)
{
    const char *bus = NULL;
    bool reset = false;
    const struct option_group groups[] = {{reset_options, &reset}, {bus_options, &bus}, {0}};
    options_parse(argc, argv, usage, groups);
    char *globs = join_globs(argv);
    if (!*globs && !reset)
        die(STATUS_USAGE, "no names to switch; give globs in quotes, such as 'db.*'");
    if (strlen(globs) >= TBUS_FILTER_SIZE)
        die(STATUS_USAGE, "the globs are longer than %d bytes; use wider ones",
            TBUS_FILTER_SIZE - 1);

    struct live_bus live;
    live_open(&live, bus, *globs);
    if (live.bus.control)
        change_filter(&live, globs, usage == &disable_usage, reset);
    live_warn_of_misses(&live, globs);
    live_close(&live);
    free(globs);
    return STATUS_OK;
}

int enable_main(int argc, char **argv)
{
    return run(argc, argv, &enable_usage);
}

int disable_main(int argc, char **argv)
{
    return run(argc, argv, &disable_usage);
}
