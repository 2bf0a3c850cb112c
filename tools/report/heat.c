#include "tools/report/heat.h"

#include <inttypes.h>

struct heat_grid {
    uint64_t counts[HEAT_ROWS][HEAT_COLUMNS];
};

static size_t column_of(const struct heat_maps *maps, int64_t ts)
{
    int64_t from = maps->question->from, to = maps->question->to;
    if (ts >= to)
        return HEAT_COLUMNS - 1;
    return ts <= from ? 0 : (size_t)((ts - from) / ((to - from) / HEAT_COLUMNS + 1));
}

/* Row 4n + k starts at 2^n times 1 + k/4. */
static size_t row_of(int64_t duration)
{
    uint64_t value =
        (uint64_t)duration < HEAT_ROWS_PER_OCTAVE ? HEAT_ROWS_PER_OCTAVE : (uint64_t)duration;
    size_t octave = (size_t)(63 - __builtin_clzll(value));
    return HEAT_ROWS_PER_OCTAVE * octave + (value >> (octave - 2)) % HEAT_ROWS_PER_OCTAVE;
}

void heat_maps_count(void *context, size_t share, const struct instance *instance)
{
    struct heat_maps *maps = context;
    struct heat_grid *grid = map_get(&maps->grids[share], (uintptr_t)instance->population, 0);
    if (!grid)
        map_put(&maps->grids[share], (uintptr_t)instance->population, 0,
                grid = xcalloc(1, sizeof *grid));
    grid->counts[row_of(instance->duration)][column_of(maps, instance->start)]++;
}

void heat_maps_note_loss(void *context, const struct tbus_event *loss)
{
    struct heat_maps *maps = context;
    for (size_t column = column_of(maps, loss->as.lost.start); column <= column_of(maps, loss->ts);
         column++)
        maps->lossy[column] = true;
}

/* These count every instance, also those that --keep-slow left out. */
static void print_row_totals(struct output *out, const struct distribution *durations)
{
    uint64_t before = 0;
    for (size_t row = row_of(durations->min); row <= row_of(durations->max); row++) {
        uint64_t next_start = (uint64_t)(HEAT_ROWS_PER_OCTAVE + row % HEAT_ROWS_PER_OCTAVE + 1)
                              << (row / HEAT_ROWS_PER_OCTAVE - 2);
        uint64_t count = distribution_count_to(durations, (int64_t)(next_start - 1));
        if (count > before)
            output_printf(out, "%s[%zu,%" PRIu64 "]", before ? "," : "", row, count - before);
        before = count;
    }
}

void heat_maps_print(struct output *out, const struct heat_maps *maps,
                     const struct population *population)
{
    const struct heat_grid *grids[MOST_SHARES];
    for (size_t share = 0; share < MOST_SHARES; share++)
        grids[share] = map_get(&maps->grids[share], (uintptr_t)population, 0);
    const char *comma = "";
    output_printf(out, "{\"columns\":%d,\"cells\":[", HEAT_COLUMNS);
    for (size_t row = 0; row < HEAT_ROWS; row++) {
        for (size_t column = 0; column < HEAT_COLUMNS; column++) {
            uint64_t count = 0;
            for (size_t share = 0; share < MOST_SHARES; share++)
                count += grids[share] ? grids[share]->counts[row][column] : 0;
            if (count == 0)
                continue;
            output_printf(out, "%s[%zu,%zu,%" PRIu64 "]", comma, column, row, count);
            comma = ",";
        }
    }
    output_text(out, "],\"totals\":[");
    print_row_totals(out, &population->durations);
    output_text(out, "],\"lossy\":[");
    comma = "";
    for (size_t column = 0; column < HEAT_COLUMNS; column++) {
        if (maps->lossy[column]) {
            output_printf(out, "%s%zu", comma, column);
            comma = ",";
        }
    }
    output_text(out, "]}");
}

void heat_maps_free(struct heat_maps *maps)
{
    for (size_t share = 0; share < MOST_SHARES; share++) {
        map_for_each (entry, &maps->grids[share])
            free(entry->value);
        map_free(&maps->grids[share]);
    }
}
