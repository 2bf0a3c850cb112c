#include "common/glob.h"

/* libbus matches filters on an event's path, where a traced libc function would recurse. */
static bool is_blank(char c)
{
    return c == ' ' || c == '\t';
}

bool tbus_glob_next(const char **filter, struct tbus_glob *glob)
{
    const char *text = *filter;
    while (*text == ',' || is_blank(*text))
        text++;
    if (*text == '\0')
        return false;
    glob->excludes = *text == '-';
    glob->text = text + glob->excludes;
    glob->size = 0;
    while (glob->text[glob->size] != '\0' && glob->text[glob->size] != ',')
        glob->size++;
    *filter = glob->text + glob->size;
    while (glob->size > 0 && is_blank(glob->text[glob->size - 1]))
        glob->size--;
    return true;
}

/* Only the latest star needs to be retried, which keeps the time within glob times name. */
bool tbus_glob_matches(const struct tbus_glob *glob, const char *name)
{
    const char *at = glob->text, *end = at + glob->size;
    const char *after_star = NULL, *star_reach = NULL;
    while (*name) {
        if (at < end && *at == '*') {
            after_star = ++at;
            star_reach = name;
        } else if (at < end && (*at == '?' || *at == *name)) {
            at++;
            name++;
        } else if (after_star) {
            at = after_star;
            name = ++star_reach;
        } else {
            return false;
        }
    }
    while (at < end && *at == '*')
        at++;
    return at == end;
}

bool tbus_filter_amend(const char *filter, const char *name, bool otherwise)
{
    for (struct tbus_glob glob; tbus_glob_next(&filter, &glob);)
        if (tbus_glob_matches(&glob, name))
            otherwise = !glob.excludes;
    return otherwise;
}

bool tbus_filter_allows(const char *filter, const char *name)
{
    const char *rest = filter;
    struct tbus_glob first;
    return !tbus_glob_next(&rest, &first) || tbus_filter_amend(filter, name, first.excludes);
}
