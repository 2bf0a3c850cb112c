#include "tools/record/summary.h"

#include <dirent.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <tracebus/reader.h>

#include "common/alloc.h"
#include "common/escape.h"
#include "common/message.h"
#include "common/number.h"

enum {
    MOST_BYTES_TO_COUNT = 64 << 20 /* reading more would keep the user waiting */
};

struct listing {
    struct dirent **entries; /* sorted by name */
    size_t count;
};

struct record_summary {
    const char *dir;
    struct listing before;
};

struct additions {
    ARRAY(char *) paths;
    uint64_t bytes;
};

static int is_segment(const struct dirent *entry)
{
    return fnmatch("*.tbs", entry->d_name, 0) == 0;
}

static struct listing list_segments(const char *dir)
{
    struct listing listing = {0};
    int count = scandir(dir, &listing.entries, is_segment, alphasort);
    listing.count = count > 0 ? (size_t)count : 0;
    return listing;
}

static void listing_free(struct listing *listing)
{
    for (size_t i = 0; i < listing->count; i++)
        free(listing->entries[i]);
    free(listing->entries);
}

static struct additions find_additions(const struct record_summary *summary)
{
    const struct listing *before = &summary->before;
    struct listing now = list_segments(summary->dir);
    struct additions added = {0};
    for (size_t i = 0, old = 0; i < now.count; i++) {
        const char *name = now.entries[i]->d_name;
        while (old < before->count && strcmp(before->entries[old]->d_name, name) < 0)
            old++;
        if (old < before->count && strcmp(before->entries[old]->d_name, name) == 0)
            continue;
        char *path = *array_push(&added.paths) = xasprintf("%s/%s", summary->dir, name);
        struct stat file;
        if (stat(path, &file) == 0)
            added.bytes += (uint64_t)file.st_size;
    }
    listing_free(&now);
    return added;
}

static bool count_events(const struct additions *added, struct tbus_reader_totals *totals)
{
    struct tbus_reader *reader;
    *totals = (struct tbus_reader_totals){0};
    if (added->paths.count == 0)
        return true;
    if (added->bytes > MOST_BYTES_TO_COUNT ||
        tbus_reader_open(&reader, (const char *const *)added->paths.items, added->paths.count,
                         NULL) < 0)
        return false;
    while (tbus_reader_next(reader))
        continue;
    *totals = *tbus_reader_totals(reader);
    tbus_reader_close(reader);
    return true;
}

/* A path as one word that can be pasted into a shell, and is not taken for an option. */
static char *path_argument(const char *path)
{
    char *word = xcalloc(1, sizeof "./" + escape_room(strlen(path)));
    put_shell_word(stpcpy(word, *path == '-' ? "./" : ""), path, strlen(path));
    return word;
}

static void say_outcome(const struct record_summary *summary, const struct additions *added,
                        const char *if_empty)
{
    struct tbus_reader_totals totals;
    char *dir = path_argument(summary->dir);
    const char *beside = summary->before.count > 0 ? ", beside earlier segments" : "";
    if (!count_events(added, &totals))
        say("recorded %s%s; next: tracebus verify %s", size_text(added->bytes).text, beside, dir);
    else if (totals.events > 0 || totals.lost > 0 || totals.unknown_losses > 0)
        say("recorded %s event%s in %s, %s%s lost%s; next: tracebus dump %s",
            count_text(totals.events).text, totals.events == 1 ? "" : "s",
            size_text(added->bytes).text, totals.unknown_losses ? "more than " : "",
            count_text(totals.lost).text, beside, dir);
    else
        say("%s", if_empty);
    free(dir);
}

struct record_summary *record_summary_begin(const char *dir)
{
    struct record_summary summary = {dir, list_segments(dir)};
    return xmemdup(&summary, sizeof summary);
}

void record_summary_say(const struct record_summary *summary, const char *if_empty)
{
    struct additions added = find_additions(summary);
    say_outcome(summary, &added, if_empty);
    for (size_t i = 0; i < added.paths.count; i++)
        free(added.paths.items[i]);
    free(added.paths.items);
}

void record_summary_free(struct record_summary *summary)
{
    listing_free(&summary->before);
    free(summary);
}
