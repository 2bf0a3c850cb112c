#include "tools/merge/copy.h"

#include <xxhash.h>

#include "common/heap.h"
#include "libsegment/pack.h"

struct boot_copy {
    struct merge_file file;
    struct map streams;
    struct merge_batch recent; /* only its time, with which to date the end of a thread */
    bool has_deadline;
};

struct stream_copy {
    struct merge_batch out;
    struct packer *packer; /* while a batch is open */
    struct copier *copier;
    struct boot_copy *boot;
    const struct timeline_thread *thread;
    uint64_t source;    /* in the input */
    uint64_t input_end; /* of the input's batch that the open one copies */
    uint64_t serial;    /* of the open batch */
    bool renumbered;
};

typedef ARRAY(struct stream_copy *) stream_list;

struct copier {
    struct tbus_reader *reader;
    struct merge_folder *folder;
    uint64_t renumbering;
    struct map boots;
    struct stream_copy *latest;
    ARRAY(stream_list) threads; /* by slot: the streams that have served it */
    ARRAY(struct packer *) spare_packers;
    /* When each can get no more events. Filters and windows hide the last event of some. */
    struct heap batch_deadlines, boot_deadlines;
    uint64_t serial;
};

static void close_batch(struct stream_copy *stream)
{
    if (!stream->packer)
        return;
    packer_finish(stream->packer, &stream->out.batch);
    merge_file_add(&stream->boot->file, stream->copier->folder, &stream->out, stream->packer->body);
    *array_push(&stream->copier->spare_packers) = stream->packer;
    stream->packer = NULL;
}

static void keep_samples(struct merge_batch *out, const struct clockmap *clock,
                         uint64_t first_ticks, uint64_t last_ticks)
{
    size_t count;
    const struct clock_sample *samples =
        clockmap_around(clock, batch_column(&out->batch), first_ticks, last_ticks, &count);
    for (size_t i = 0; i < count; i++)
        clockmap_add(&out->clock, &samples[i]);
    out->clock.ticks_per_second = clock->ticks_per_second;
}

static void set_time(struct merge_batch *out, const struct timeline_stored *stored,
                     uint64_t last_ticks)
{
    out->batch.flags = stored->batch->flags & (BATCH_MONOTONIC | BATCH_EVIDENCE);
    out->batch.first_ticks = out->batch.last_ticks = stored->event->ticks;
    out->clock.samples.count = 0;
    keep_samples(out, stored->clock, stored->event->ticks, last_ticks);
}

static void note_thread(struct stream_copy *stream, const struct timeline_thread *thread)
{
    stream_list *streams = array_at(&stream->copier->threads, thread->slot);
    stream->thread = thread;
    for (size_t i = 0; i < streams->count; i++)
        if (streams->items[i] == stream)
            return;
    *array_push(streams) = stream;
}

/* Makes `out` an empty batch at the place of this event. */
static void start_header(struct stream_copy *stream, const struct timeline_stored *stored)
{
    struct copier *copier = stream->copier;
    const struct timeline_thread *thread = timeline_thread(&stored->event->info);
    struct batch *batch = &stream->out.batch;
    struct stream_place place = {stored->written, stored->batch->from.dropped};
    place = stream->renumbered ? batch->to : place;
    *batch =
        (struct batch){batch->source,
                       batch->stream,
                       .thread = stored->batch->thread,
                       .tid = stored->batch->thread ? thread->info.tid : stored->batch->tid,
                       .from = place,
                       .to = place,
                       .lost_ends = stored->event->lost_ends,
                       .lost_begins = stored->event->lost_begins,
                       .stalled_ticks = stored->event->stalled ? stored->batch->stalled_ticks : 0};
    memcpy(batch->thread_name, thread->info.name, strlen(thread->info.name));
    stream->out.sites.count = 0;
    set_time(&stream->out, stored, stored->batch->last_ticks);
    set_time(&stream->boot->recent, stored, stored->event->ticks);
    note_thread(stream, thread);

    if (!stream->boot->has_deadline)
        heap_push(&copier->boot_deadlines,
                  (struct heap_entry){stored->origin_last + MILLISECOND, 0, stream->boot});
    stream->boot->has_deadline = true;
}

/* The packer asks once for each shape in a batch, so this is where its sites are listed too. */
static enum tbus_kind learn_site(void *context, uint32_t id)
{
    struct stream_copy *stream = context;
    const struct timeline_site *site = timeline_stored_site(stream->copier->reader);
    if (site)
        *array_push(&stream->out.sites) = (struct stored_site){id, site};
    return site ? site->kind : TBUS_KIND_MARK;
}

static int64_t end_of_input_batch(const struct timeline_stored *stored)
{
    struct clock_line line = clockmap_line(stored->clock, batch_column(stored->batch),
                                           COLUMN_MONOTONIC, (int64_t)stored->event->ticks);
    line.from = (int64_t)stored->event->ticks;
    line.to = stored->event->info.ts + MILLISECOND;
    return clock_line_at(&line, (int64_t)stored->batch->last_ticks);
}

static void open_batch(struct stream_copy *stream, const struct timeline_stored *stored)
{
    struct copier *copier = stream->copier;
    close_batch(stream);
    start_header(stream, stored);
    stream->input_end = stored->batch->to.written;
    stream->serial = ++copier->serial;
    heap_push(&copier->batch_deadlines,
              (struct heap_entry){end_of_input_batch(stored), stream->serial, stream});

    stream->packer = copier->spare_packers.count
                         ? copier->spare_packers.items[--copier->spare_packers.count]
                         : xcalloc(1, sizeof *stream->packer);
    stream->packer->kind_of = learn_site;
    stream->packer->context = stream;
    packer_start(stream->packer, stored->event->ticks);
}

static void copy_event(struct stream_copy *stream, const struct timeline_stored *stored)
{
    const struct timeline_event *event = stored->event;
    struct pack_event packed = {event->ticks, stored->shape, (uint16_t)event->info.cpu,
                                event->words, event->blob,   event->blob_size};
    if (!stream->packer || stream->input_end != stored->batch->to.written ||
        !packer_add(stream->packer, &packed)) {
        open_batch(stream, stored);
        packer_add(stream->packer, &packed);
    }
    if (event->info.kind == TBUS_KIND_SPAN) {
        uint64_t start = event->ticks - event->words[0], end = start + event->words[1];
        keep_samples(&stream->out, stored->clock, start, start);
        keep_samples(&stream->out, stored->clock, end, end);
    }
    if (stored->written + 1 == stream->input_end)
        close_batch(stream);
}

/* A start that the reader inferred is stored too: the copy may lack what it was inferred from. */
static uint64_t start_ticks_of_loss(const struct timeline_stored *stored)
{
    const struct batch *batch = stored->batch;
    if (batch->first_ticks < batch->last_ticks)
        return batch->first_ticks;
    const struct tbus_event *loss = &stored->event->info;
    int64_t start = stored->monotonic - (loss->ts - loss->as.lost.start);
    uint64_t low = 0, high = batch->last_ticks;
    while (low < high) {
        uint64_t middle = low + (high - low) / 2;
        if (clockmap_convert(stored->clock, batch_column(batch), COLUMN_MONOTONIC,
                             (int64_t)middle) < start)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void copy_loss(struct stream_copy *stream, const struct timeline_stored *stored)
{
    struct batch *batch = &stream->out.batch;
    close_batch(stream);
    start_header(stream, stored);
    batch->loss = stored->batch->loss;
    batch->first_ticks = start_ticks_of_loss(stored);
    keep_samples(&stream->out, stored->clock, batch->first_ticks, batch->first_ticks);
    batch->to.written += stored->batch->to.written - stored->batch->from.written;
    batch->to.dropped += stored->batch->to.dropped - stored->batch->from.dropped;
    merge_file_add(&stream->boot->file, stream->copier->folder, &stream->out, NULL);
}

static void write_last_batch(struct stream_copy *stream)
{
    struct merge_batch last = stream->boot->recent;
    const struct batch *before = &stream->out.batch;
    last.process = stream->out.process;
    last.batch.flags =
        (last.batch.flags & BATCH_MONOTONIC) | (before->flags & BATCH_EVIDENCE) | BATCH_LAST;
    last.batch.source = before->source;
    last.batch.stream = before->stream;
    last.batch.thread = before->thread;
    last.batch.tid = before->tid;
    last.batch.from = last.batch.to = before->to;
    merge_file_add(&stream->boot->file, stream->copier->folder, &last, NULL);
}

static void free_definitions(struct merge_batch *out)
{
    clockmap_free(&out->clock);
    free(out->sites.items);
    memset(&out->sites, 0, sizeof out->sites);
}

static void end_thread(void *context, const struct timeline_thread *thread)
{
    struct copier *copier = context;
    stream_list *streams = array_at(&copier->threads, thread->slot);
    for (size_t i = 0; i < streams->count; i++) {
        struct stream_copy *stream = streams->items[i];
        if (stream->thread != thread)
            continue;
        close_batch(stream);
        if (thread->exited)
            write_last_batch(stream);
        free_definitions(&stream->out);
        stream->thread = NULL;
    }
    streams->count = 0;
}

static struct stream_copy *find_stream(struct copier *copier,
                                       const struct timeline_process *process,
                                       const struct batch *batch, bool renumbered)
{
    struct stream_copy *stream = copier->latest;
    if (stream && stream->out.process == process && stream->source == batch->source &&
        stream->out.batch.stream == batch->stream)
        return stream;

    struct boot_copy *boot = map_get(&copier->boots, (uintptr_t)process->origin, 0);
    if (!boot) {
        boot = xcalloc(1, sizeof *boot);
        map_put(&copier->boots, (uintptr_t)process->origin, 0, boot);
    }
    stream = map_get(&boot->streams, batch->source, batch->stream);
    if (!stream) {
        stream = xcalloc(1, sizeof *stream);
        *stream = (struct stream_copy){.copier = copier, .boot = boot, .source = batch->source};
        stream->renumbered = renumbered;
        stream->out.batch.stream = batch->stream;
        stream->out.batch.source =
            renumbered
                ? XXH3_64bits_withSeed(&batch->source, sizeof batch->source, copier->renumbering)
                : batch->source;
        map_put(&boot->streams, batch->source, batch->stream, stream);
    }
    stream->out.process = process;
    return copier->latest = stream;
}

static void meet_deadlines(struct copier *copier, int64_t now)
{
    while (heap_top_key(&copier->batch_deadlines) < now) {
        uint64_t serial = copier->batch_deadlines.items[0].tie;
        struct stream_copy *stream = heap_pop(&copier->batch_deadlines);
        if (stream->serial == serial)
            close_batch(stream);
    }
    while (heap_top_key(&copier->boot_deadlines) < now) {
        struct boot_copy *boot = heap_pop(&copier->boot_deadlines);
        map_for_each (entry, &boot->streams)
            close_batch(entry->value);
        merge_file_seal(&boot->file, copier->folder);
    }
}

/* Every thread has ended by now, which closed its batches. */
static void finish(struct copier *copier)
{
    map_for_each (entry, &copier->boots) {
        struct boot_copy *boot = entry->value;
        merge_file_seal(&boot->file, copier->folder);
        map_for_each (stream, &boot->streams) {
            free_definitions(&((struct stream_copy *)stream->value)->out);
            free(stream->value);
        }
        map_free(&boot->streams);
        free_definitions(&boot->recent);
        free(boot);
    }
    for (size_t i = 0; i < copier->threads.count; i++)
        free(copier->threads.items[i].items);
    for (size_t i = 0; i < copier->spare_packers.count; i++)
        free(copier->spare_packers.items[i]);
    map_free(&copier->boots);
    free(copier->threads.items);
    free(copier->spare_packers.items);
    free(copier->batch_deadlines.items);
    free(copier->boot_deadlines.items);
}

struct tbus_reader_totals merge_copy(struct input *input, struct merge_folder *folder,
                                     uint64_t renumbering)
{
    struct copier copier = {input_reader(input), folder, renumbering};
    struct tbus_reader_totals copied = {0};
    timeline_on_thread_end(copier.reader, end_thread, &copier);
    for (const struct tbus_event *event; (event = input_next(input));) {
        struct timeline_stored stored = timeline_stored(copier.reader);
        meet_deadlines(&copier, event->ts);
        /* Every copy has these, a stream each, and copies read together must not double them. */
        bool renumbered = renumbering && !is_filter_notice(event);
        struct stream_copy *stream =
            find_stream(&copier, timeline_process(event), stored.batch, renumbered);
        if (event->kind == TBUS_KIND_LOST)
            copy_loss(stream, &stored);
        else
            copy_event(stream, &stored);
        timeline_count(&copied, event);
    }
    timeline_on_thread_end(copier.reader, NULL, NULL);
    finish(&copier);
    return copied;
}
