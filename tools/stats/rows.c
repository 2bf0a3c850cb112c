/* The rows as a whole: adding up those of several passes, naming them, and freeing them. */
#include "tools/stats/stats.h"

static void merge_values(struct row_tally *into, const struct row_tally *other)
{
    if (is_later(other->last_at, into->last_at)) {
        into->last = other->last;
        into->last_at = other->last_at;
    }
    into->floating |= other->floating;
    if (other->values == 0)
        return;
    if (into->values == 0 || other->low < into->low)
        into->low = other->low;
    if (into->values == 0 || other->high > into->high ||
        (other->high == into->high && other->max_at < into->max_at)) {
        into->high = other->high;
        into->max_at = other->max_at;
    }
    add_to_sum(into, other->sum);
    into->sum_error += other->sum_error;
    into->values += other->values;
}

static void merge_tally(struct row_tally *into, const struct row_tally *other)
{
    if (other->durations.count > 0 && is_new_max(into, other->durations.max, other->max_at))
        into->max_at = other->max_at;
    distribution_merge(&into->durations, &other->durations);
    for (size_t i = 0; into->bounded && i <= PROMETHEUS_BOUNDS; i++)
        into->bounded[i] += other->bounded[i];
    into->repeated += other->repeated;
    add_time(&into->self, other->self);
    add_time(&into->on_cpu, other->on_cpu);
    add_time(&into->off_cpu, other->off_cpu);
    into->incomplete += other->incomplete;
    into->scheduled += other->scheduled;
    into->events += other->events;
    merge_values(into, other);
}

static void merge_run(struct run *into, const struct run *other)
{
    loss_summary_merge(&into->losses, &other->losses);
    into->without_begin += other->without_begin;
    into->without_end += other->without_end;
    into->cut_by_window += other->cut_by_window;
    into->doubtful += other->doubtful;
}

void stats_merge(struct stats *stats, enum side side, struct stats *share)
{
    merge_run(&stats->runs[side], &share->runs[SIDE_TRACE]);
    stats->found_field |= share->found_field;
    map_for_each (entry, &share->index) {
        struct row *other = entry->value,
                   *row = map_get(&stats->index, entry->key[0], entry->key[1]);
        struct row_tally *tally = other->tally[SIDE_TRACE];
        if (row && row->tally[side]) {
            merge_tally(row->tally[side], tally);
            continue;
        }
        other->tally[SIDE_TRACE] = NULL;
        if (!row) {
            row = *array_push(&stats->rows) = xmemdup(other, sizeof *other);
            *other = (struct row){0};
            map_put(&stats->index, entry->key[0], entry->key[1], row);
        }
        row->tally[side] = tally;
        tally->run = &stats->runs[side];
    }
}

/* How the files of the rows with one name differ. */
enum file_clash {
    OTHER_FILES,
    SAME_FILE_NAMES,
};

void stats_name_rows(struct stats *stats)
{
    struct map firsts = {0}, clashes = {0}; /* by name; the first also by the file's name */
    for (size_t i = 0; i < stats->rows.count; i++) {
        struct row *row = stats->rows.items[i];
        uint64_t name = hash_text(row->name, row->kind);
        uint64_t keys[] = {
            [OTHER_FILES] = 0, [SAME_FILE_NAMES] = hash_text(basename(row->file), 0)};
        for (uintptr_t clash = OTHER_FILES; clash <= SAME_FILE_NAMES; clash++) {
            const struct row *first = map_get(&firsts, name, keys[clash]);
            if (!first)
                map_put(&firsts, name, keys[clash], row);
            else if (strcmp(first->file, row->file) != 0)
                map_put(&clashes, name, clash, row);
        }
    }
    for (size_t i = 0; i < stats->rows.count; i++) {
        struct row *row = stats->rows.items[i];
        uint64_t name = hash_text(row->name, row->kind);
        if (!*row->file || !map_get(&clashes, name, OTHER_FILES)) {
            free(row->file);
            row->file = NULL;
        }
        bool needs_path = map_get(&clashes, name, SAME_FILE_NAMES);
        row->title = row->file ? xasprintf("%s (%s)", row->name,
                                           needs_path ? row->file : basename(row->file))
                               : xstrdup(row->name);
    }
    map_free(&firsts);
    map_free(&clashes);
}

void stats_free(struct stats *stats)
{
    for (size_t i = 0; i < stats->rows.count; i++) {
        struct row *row = stats->rows.items[i];
        for (enum side side = 0; side < SIDES; side++) {
            if (!row->tally[side])
                continue;
            distribution_free(&row->tally[side]->durations);
            free(row->tally[side]->bounded);
            free(row->tally[side]);
        }
        free(row->name);
        free(row->file);
        free(row->title);
        free(row->group);
        free(row->group_json);
        free(row);
    }
    free(stats->rows.items);
    map_free(&stats->index);
}
