#include "tools/live/rates.h"

#include <xxhash.h>

enum {
    MOST_RECORDS_A_POLL = 1 << 16 /* of one ring: beyond that, a sample must do */
};

struct site_count {
    uint32_t id;
    uint64_t events;
};

struct sample {
    ARRAY(struct site_count) sites;
    uint64_t events;
};

static struct name_count *name_of(struct rates *rates, struct process_count *process,
                                  const struct producer *producer, uint32_t id)
{
    const struct view *view = &producer->view;
    struct name_count *count = map_get(&process->sites, id, producer->source.id);
    struct entry_copy entry;
    struct site_definition site;
    if (count || !view_read_entry(view, id, &entry) || !entry_to_site(&entry, &site))
        return count;
    XXH128_hash_t key = XXH3_128bits(site.name, strlen(site.name));
    if (!(count = map_get(&rates->by_name, key.low64, key.high64))) {
        count = *array_push(&rates->names) = xcalloc(1, sizeof *count);
        count->name = xstrdup(site.name);
        map_put(&rates->by_name, key.low64, key.high64, count);
    }
    map_put(&process->sites, id, producer->source.id, count);
    return count;
}

static void count_batch(struct sample *sample, const struct packer *packer,
                        const struct batch *batch)
{
    for (uint32_t i = 0; i < batch->slot_count; i++) {
        const struct pack_slot *slot = &packer->slots[i];
        *array_push(&sample->sites) =
            (struct site_count){slot->shape & TBUS_SHAPE_SITE_MASK, slot->events};
        sample->events += slot->events;
    }
}

static void read_ring(struct rates *rates, struct process_count *process, struct stream *stream,
                      struct packer *packer)
{
    struct cursor *cursor = &stream->cursor;
    uint64_t head = cursor_head(cursor), before = cursor->at.place.written;
    if (head - cursor->at.position > MOST_RECORDS_A_POLL)
        cursor_start(cursor, cursor->map,
                     (struct cursor_mark){head - MOST_RECORDS_A_POLL, cursor->at.place});
    struct sample sample = {0};
    struct batch batch;
    for (bool more = true; more && cursor_next(cursor, head, packer, &batch) == CURSOR_BATCH;) {
        if (!batch.loss)
            count_batch(&sample, packer, &batch);
        more = cursor->at.position < head || !batch.loss;
    }

    uint64_t events = cursor->at.place.written - before;
    process->events += events;
    rates->sampled |= events != sample.events;
    for (size_t i = 0; i < sample.sites.count && sample.events > 0; i++) {
        const struct site_count *site = &sample.sites.items[i];
        struct name_count *name = name_of(rates, process, stream->producer, site->id);
        if (name)
            name->events += (double)site->events * (double)events / (double)sample.events;
    }
    free(sample.sites.items);
}

static struct process_count *meet(struct rates *rates, const struct producer *producer)
{
    struct process_count *process = *array_push(&rates->processes) = xcalloc(1, sizeof *process);
    *process =
        (struct process_count){producer->source.process, producer->source.pid, .ended = true};
    memcpy(process->name, producer->view.header.name, sizeof process->name);
    map_put(&rates->by_id, process->id, 0, process);
    return process;
}

static void poll_process(struct rates *rates, struct process_count *process,
                         const struct producer *producer, struct packer *packer)
{
    uint64_t lost = 0;
    if (process->poll != rates->polls) {
        process->poll = rates->polls;
        process->fill = 0;
        process->threads = 0;
    }
    process->threads += producer->streams.count - FIRST_RING_STREAM;
    process->ended &= producer->dead;
    for (size_t i = 0; i < producer->streams.count; i++) {
        struct stream *stream = producer->streams.items[i];
        struct cursor *cursor = &stream->cursor;
        if (cursor->map.ring && rates->polls)
            read_ring(rates, process, stream, packer);
        else
            stream_skip(stream, packer);
        lost += cursor->at.place.dropped;
        if (cursor->map.ring && census_fill(stream) > process->fill)
            process->fill = census_fill(stream);
    }
    uint64_t before = (uintptr_t)map_get(&process->losses, producer->source.id, 0);
    if (lost > before) {
        process->lost += rates->polls ? lost - before : 0;
        process->lost_in_all += lost - before;
        map_put(&process->losses, producer->source.id, 0, (void *)lost);
    }
}

void rates_poll(struct rates *rates, struct census *census)
{
    census_update(census);
    for (size_t i = 0; i < rates->processes.count; i++)
        rates->processes.items[i]->ended = true;
    for (size_t i = census->roster.producers.count; i-- > 0;) {
        const struct producer *producer = census->roster.producers.items[i];
        struct process_count *process = map_get(&rates->by_id, producer->source.process, 0);
        if (!producer->wrecked && (rates->polls || !producer->dead))
            poll_process(rates, process ? process : meet(rates, producer), producer,
                         census->scratch);
        if (producer->dead)
            roster_discard(&census->roster, i);
    }
    rates->polls++;
}

static int by_events_and_losses(const void *a, const void *b)
{
    const struct process_count *left = *(void *const *)a, *right = *(void *const *)b;
    if (left->events + left->lost != right->events + right->lost)
        return left->events + left->lost < right->events + right->lost ? 1 : -1;
    return (left->pid > right->pid) - (left->pid < right->pid);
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
    for (size_t i = 0; i < rates->names.count; i++) {
        free(rates->names.items[i]->name);
        free(rates->names.items[i]);
    }
    free(rates->processes.items);
    free(rates->names.items);
    map_free(&rates->by_id);
    map_free(&rates->by_name);
}
