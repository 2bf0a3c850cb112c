#include "tools/live/rates.h"

#include "common/compare.h"
#include "libsegment/intern.h"

enum {
    MOST_RECORDS_A_POLL = 1 << 16 /* of one ring: beyond that, a sample must do */
};

/* How many events each site had, among those that were read. */
struct site_sample {
    ARRAY(struct site_count {
        uint32_t id;
        uint64_t events;
    })
    sites;
    struct map places; /* in `sites`, from 1, by id */
    uint64_t events;
};

static struct name_count *name_of(struct rates *rates, struct process_count *process,
                                  const struct live_region *region, uint32_t id)
{
    const struct view *view = &region->view;
    struct name_count *count = map_get(&process->sites, id, region->source.id);
    struct entry_copy entry;
    struct site_definition site;
    if (count || !view_read_entry(view, id, &entry) || !entry_to_site(&entry, &site))
        return count;
    if (!(count = intern_find(&rates->by_name, site.name, strlen(site.name)))) {
        count = *array_push(&rates->names) = xcalloc(1, sizeof *count);
        count->name = xstrdup(site.name);
        intern_add(&rates->by_name, site.name, strlen(site.name), count);
    }
    map_put(&process->sites, id, region->source.id, count);
    return count;
}

static void count_records(struct site_sample *sample, const struct buffer *copy)
{
    const struct tbus_record *record = (const void *)copy->data;
    for (const struct tbus_record *end = record + copy->size / sizeof *record; record < end;
         record += record_length(record)) {
        uint32_t id = record->tag & TBUS_SHAPE_SITE_MASK;
        size_t place = (uintptr_t)map_get(&sample->places, id, 0);
        if (!place) {
            *array_push(&sample->sites) = (struct site_count){.id = id};
            place = sample->sites.count;
            map_put(&sample->places, id, 0, (void *)place);
        }
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): each place was pushed above */
        sample->sites.items[place - 1].events++;
        sample->events++;
    }
}

static void read_ring(struct rates *rates, struct process_count *process,
                      const struct live_region *region, struct ring_cursor *cursor)
{
    uint64_t head = cursor_head(cursor), before = cursor->at.place.written;
    if (head - cursor->at.position > MOST_RECORDS_A_POLL)
        cursor_start(cursor, cursor->map,
                     (struct cursor_mark){head - MOST_RECORDS_A_POLL, cursor->at.place});
    struct site_sample sample = {0};
    struct buffer copy = {0};
    struct batch batch;
    for (bool more = true; more && cursor_copy_next(cursor, head, &copy, &batch) == CURSOR_BATCH;) {
        if (!batch.loss)
            count_records(&sample, &copy);
        more = cursor->at.position < head || !batch.loss;
    }

    uint64_t events = cursor->at.place.written - before;
    process->events += events;
    rates->sampled |= events != sample.events;
    for (size_t i = 0; i < sample.sites.count && sample.events > 0; i++) {
        const struct site_count *site = &sample.sites.items[i];
        struct name_count *name = name_of(rates, process, region, site->id);
        if (name)
            name->events += (double)site->events * (double)events / (double)sample.events;
    }
    free(sample.sites.items);
    map_free(&sample.places);
    buffer_free(&copy);
}

static struct process_count *meet(struct rates *rates, const struct live_region *region)
{
    struct process_count *process = *array_push(&rates->processes) = xcalloc(1, sizeof *process);
    *process = (struct process_count){region->source.process, region->source.pid, .ended = true};
    memcpy(process->name, region->view.header.name, sizeof process->name);
    map_put(&rates->by_id, process->id, 0, process);
    return process;
}

static void poll_process(struct rates *rates, struct process_count *process,
                         const struct live_region *region)
{
    uint64_t lost = live_ringless(region);
    if (process->poll != rates->polls) {
        process->poll = rates->polls;
        process->fill = 0;
        process->threads = 0;
    }
    process->threads += region->rings.count;
    process->ended &= region->dead;
    for (size_t i = 0; i < region->rings.count; i++) {
        struct ring_cursor *cursor = &region->rings.items[i];
        if (rates->polls)
            read_ring(rates, process, region, cursor);
        else
            cursor_skip(cursor);
        lost += cursor->at.place.dropped;
        if (live_fill(cursor) > process->fill)
            process->fill = live_fill(cursor);
    }
    uint64_t before = (uintptr_t)map_get(&process->losses, region->source.id, 0);
    if (lost > before) {
        process->lost += rates->polls ? lost - before : 0;
        process->lost_in_all += lost - before;
        map_put(&process->losses, region->source.id, 0, (void *)lost);
    }
}

void rates_poll(struct rates *rates, struct live_bus *live)
{
    live_update(live);
    for (size_t i = 0; i < rates->processes.count; i++)
        rates->processes.items[i]->ended = true;
    for (size_t i = live->regions.count; i-- > 0;) {
        const struct live_region *region = live->regions.items[i];
        struct process_count *process = map_get(&rates->by_id, region->source.process, 0);
        if (!region->wrecked && (rates->polls || !region->dead))
            poll_process(rates, process ? process : meet(rates, region), region);
        if (region->dead)
            live_forget(live, i);
    }
    rates->polls++;
}

static int by_events_and_losses(const void *a, const void *b)
{
    const struct process_count *left = *(void *const *)a, *right = *(void *const *)b;
    if (left->events + left->lost != right->events + right->lost)
        return left->events + left->lost < right->events + right->lost ? 1 : -1;
    return COMPARE(left->pid, right->pid);
}

static int by_events(const void *a, const void *b)
{
    const struct name_count *left = *(void *const *)a, *right = *(void *const *)b;
    if (left->events != right->events)
        return left->events < right->events ? 1 : -1;
    return strcmp(left->name, right->name);
}

void rates_sort(struct rates *rates)
{
    if (rates->processes.count > 0)
        qsort(rates->processes.items, rates->processes.count, sizeof(void *), by_events_and_losses);
    if (rates->names.count > 0)
        qsort(rates->names.items, rates->names.count, sizeof(void *), by_events);
}

static void forget_process(struct rates *rates, size_t index)
{
    struct process_count *process = rates->processes.items[index];
    rates->processes.items[index] = rates->processes.items[--rates->processes.count];
    map_remove(&rates->by_id, process->id, 0);
    map_free(&process->sites);
    map_free(&process->losses);
    free(process);
}

void rates_reset(struct rates *rates)
{
    for (size_t i = rates->processes.count; i-- > 0;) {
        struct process_count *process = rates->processes.items[i];
        process->events = process->lost = 0;
        if (process->ended)
            forget_process(rates, i);
    }
    for (size_t i = 0; i < rates->names.count; i++)
        rates->names.items[i]->events = 0;
    rates->sampled = false;
}

void rates_free(struct rates *rates)
{
    while (rates->processes.count > 0)
        forget_process(rates, 0);
    for (size_t i = 0; i < rates->names.count; i++)
        free(rates->names.items[i]->name);
    free(rates->processes.items);
    free(rates->names.items);
    map_free(&rates->by_id);
    intern_free(&rates->by_name);
}
