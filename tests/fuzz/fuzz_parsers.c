/* Sizes, durations, times, globs and escaping. The input's second line, if any, is a name. */
#undef NDEBUG
#include <assert.h>
#include <fnmatch.h>
#include <math.h>

#include "common/alloc.h"
#include "common/glob.h"
#include "common/quantity.h"
#include "tests/fuzz/fuzz.h"
#include "tools/moment.h"
#include "tools/values.h"

static void check_quantities(const char *text)
{
    char exact[NUMBER_ROOM];
    uint64_t bytes, same_bytes;
    if (tbus_parse_size(text, &bytes)) {
        *put_u64(exact, bytes) = '\0';
        assert(tbus_parse_size(exact, &same_bytes) && same_bytes == bytes);
    }
    int64_t duration, same_duration;
    if (parse_signed_duration(text, &duration)) {
        *put_text(put_seconds(exact, duration), "s") = '\0';
        assert(parse_signed_duration(exact, &same_duration) && same_duration == duration);
    }
}

static void check_moment(const char *text)
{
    struct moment moment, same;
    if (!parse_moment(text, &moment) || moment.base == MOMENT_START || moment.base == MOMENT_END)
        return;
    enum tbus_timebase clock = moment.base == MOMENT_WALL ? TBUS_TIME_REAL : TBUS_TIME_MONOTONIC;
    assert(parse_moment(time_text(moment.nanoseconds, clock).text, &same));
    assert(same.base == moment.base && same.nanoseconds == moment.nanoseconds);
}

static void check_globs(const char *filter, const char *name)
{
    for (struct tbus_glob glob; tbus_glob_next(&filter, &glob);) {
        char *pattern = xasprintf("%.*s", (int)glob.size, glob.text);
        bool matches = tbus_glob_matches(&glob, name);
        if (!strchr(pattern, '['))
            assert(matches == (fnmatch(pattern, name, FNM_NOESCAPE) == 0));
        free(pattern);
    }
}

static void check_escapes(const char *text, size_t size)
{
    char *(*const escapers[])(char *, const char *, size_t) = {put_visible, put_quoted, put_json,
                                                               put_csv};
    char *room = xrealloc(NULL, escape_room(size), 1);
    for (size_t i = 0; i < ARRAY_SIZE(escapers); i++) {
        size_t written = (size_t)(escapers[i](room, text, size) - room);
        assert(!memchr(room, '\033', written) && !memchr(room, '\0', written));
        assert(whole_characters(room, written) == written);
    }
    free(room);
}

static void check_double(const uint8_t *data, size_t size)
{
    double value = 0;
    memcpy(&value, data, size < sizeof value ? size : sizeof value);
    assert(isnan(value) || strtod(f64_text(value).text, NULL) == value);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = memcpy(xcalloc(size + 1, 1), data, size);
    char *newline = strchr(text, '\n');
    if (newline)
        *newline = '\0';
    check_quantities(text);
    check_moment(text);
    check_globs(text, newline ? newline + 1 : "");
    check_escapes((const char *)data, size);
    check_double(data, size);
    free(text);
    return 0;
}
