#include "tools/record/summary.h"

#include <dirent.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <tracebus/reader.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/escape.h"
#include "common/message.h"
#include "common/number.h"
#include "libsegment/files.h"
#include "libsegment/reader/timeline.h"
#include "shm/shm.h"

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
    struct listing regions_before; /* on other users' default buses */
};

struct additions {
    ARRAY(char *) paths;
    uint64_t bytes;
};

static int is_segment(const struct dirent *entry)
{
    return path_names_segment(entry->d_name) && !entry->d_name[path_sealed_length(entry->d_name)];
}

static int is_other_users_region(const struct dirent *entry)
{
    static const char prefix[] = "tracebus.user-";
    return fnmatch("tracebus.user-[0-9]*.[0-9a-f]*[0-9a-f]", entry->d_name, 0) == 0 &&
           strtoul(entry->d_name + strlen(prefix), NULL, 10) != geteuid();
}

static struct listing list_folder(const char *dir, int (*wanted)(const struct dirent *entry))
{
    struct listing listing = {0};
    int count = scandir(dir, &listing.entries, wanted, alphasort);
    listing.count = count > 0 ? (size_t)count : 0;
    return listing;
}

static void listing_free(struct listing *listing)
{
    for (size_t i = 0; i < listing->count; i++)
        free(listing->entries[i]);
    free(listing->entries);
}

static int compare_entries(const void *a, const void *b)
{
    return alphasort((const struct dirent **)a, (const struct dirent **)b);
}

static bool listing_has(const struct listing *listing, const struct dirent *entry)
{
    return listing->count > 0 && bsearch(&entry, listing->entries, listing->count,
                                         sizeof(struct dirent *), compare_entries);
}

/* A child that sudo starts as another user may not enter our bus, and falls back to that user's. */
static void warn_of_other_users(const struct record_summary *summary)
{
    struct listing now = list_folder(TBUS_SHM_FOLDER, is_other_users_region);
    size_t i = 0;
    while (i < now.count && listing_has(&summary->regions_before, now.entries[i]))
        i++;
    if (i < now.count) {
        const char *bus = strchr(now.entries[i]->d_name, '.') + 1;
        say("a process of another user joined its default bus, %.*s, and is not recorded; if the "
            "command started it, add --group with a group of that user, and let it keep "
            "TRACEBUS_BUS",
            (int)strcspn(bus, "."), bus);
    }
    listing_free(&now);
}

static struct additions find_additions(const struct record_summary *summary)
{
    struct listing now = list_folder(summary->dir, is_segment);
    struct additions added = {0};
    for (size_t i = 0; i < now.count; i++) {
        const char *name = now.entries[i]->d_name;
        if (listing_has(&summary->before, now.entries[i]))
            continue;
        char *path = *array_push(&added.paths) = xasprintf("%s/%s", summary->dir, name);
        struct stat file;
        if (stat(path, &file) == 0)
            added.bytes += (uint64_t)file.st_size;
    }
    listing_free(&now);
    return added;
}

static bool wants_no_site(void *context, const struct timeline_site *site)
{
    (void)context, (void)site;
    return false;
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
    timeline_select(reader, &(struct timeline_selection){.site = wants_no_site});
    while (tbus_reader_next(reader))
        continue;
    *totals = *tbus_reader_totals(reader);
    tbus_reader_close(reader);
    return true;
}

char *path_argument(const char *path)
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
    else if (if_empty)
        say("%s", if_empty);
    else
        say("recorded %s of samples and waits%s; next: tracebus dump --kernel %s",
            size_text(added->bytes).text, beside, dir);
    free(dir);
}

struct record_summary *record_summary_begin(const char *dir)
{
    struct record_summary summary = {.dir = dir,
                                     .before = list_folder(dir, is_segment),
                                     .regions_before =
                                         list_folder(TBUS_SHM_FOLDER, is_other_users_region)};
    return xmemdup(&summary, sizeof summary);
}

void record_summary_say(const struct record_summary *summary, const char *if_empty)
{
    struct additions added = find_additions(summary);
    if (if_empty)
        warn_of_other_users(summary);
    say_outcome(summary, &added, if_empty);
    for (size_t i = 0; i < added.paths.count; i++)
        free(added.paths.items[i]);
    free(added.paths.items);
}

void record_summary_free(struct record_summary *summary)
{
    listing_free(&summary->before);
    listing_free(&summary->regions_before);
    free(summary);
}
