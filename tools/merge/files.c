#include "tools/merge/files.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/message.h"
#include "libsegment/files.h"
#include "tools/output.h"

enum {
    WRITE_SIZE = 256 << 10
};

struct described_source {
    const struct timeline_process *process;
    size_t annotations; /* of the process's, how many the segment holds */
};

void merge_folder_open(struct merge_folder *folder)
{
    if (mkdir(folder->path, 0777) != 0 && errno != EEXIST)
        die(STATUS_FAILURE, "cannot create %s: %s; give -o a folder that you can write to",
            folder->path, strerror(errno));
}

static void sync_path(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || (fsync(fd) != 0 && errno != EINVAL))
        output_fail(path);
    close(fd);
}

void merge_folder_close(struct merge_folder *folder)
{
    sync_path(folder->path);
    ZSTD_freeCCtx(folder->zstd);
    buffer_free(&folder->block);
}

/* Whoever holds the open name owns the sealed one too, unless that was there first. */
static bool claim(const char *path, const char *folder)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 && errno != EEXIST)
        die(STATUS_FAILURE, "cannot write in %s: %s; give -o a folder that you can write to",
            folder, strerror(errno));
    if (fd < 0)
        return false;
    close(fd);

    struct stat status;
    char *sealed = segment_sealed_path(path);
    bool taken = lstat(sealed, &status) == 0;
    free(sealed);
    if (taken)
        unlink(path);
    return !taken;
}

static void start(struct merge_file *file, struct merge_folder *folder, const struct origin *origin)
{
    do {
        free(file->path);
        file->path = xasprintf("%s/merged-%06" PRIu64 SEGMENT_OPEN_SUFFIX, folder->path,
                               ++folder->next_number);
    } while (!claim(file->path, folder->path));
    composer_start(&file->composer, origin, folder->zstd ? SEGMENT_FEATURE_ZSTD : 0);
}

/* The file is open only for each write, as any number of boots may be under way at once. */
static void write_out(struct merge_file *file)
{
    struct buffer *out = &file->composer.out;
    FILE *stream = fopen(file->path, "ae");
    if (!stream || fwrite(out->data, 1, out->size, stream) != out->size || fclose(stream) != 0)
        output_fail(file->path);
    out->size = 0;
}

static void copy_annotations(struct merge_file *file, uint64_t id, struct described_source *source)
{
    for (; source->annotations < source->process->annotation_count; source->annotations++)
        composer_annotate(&file->composer, id, &source->process->annotations[source->annotations]);
}

void merge_file_seal(struct merge_file *file, struct merge_folder *folder)
{
    if (!file->path)
        return;
    map_for_each (entry, &file->sources) {
        copy_annotations(file, entry->key[0], entry->value);
        free(entry->value);
    }
    map_free(&file->sources);
    composer_seal(&file->composer);
    write_out(file);
    sync_path(file->path);
    char *sealed = segment_sealed_path(file->path);
    if (rename(file->path, sealed) != 0)
        output_fail(sealed);

    folder->segments++;
    folder->bytes += file->composer.size;
    composer_free(&file->composer);
    free(sealed);
    free(file->path);
    file->path = NULL;
}

static void describe(struct merge_file *file, const struct merge_batch *batch)
{
    uint64_t id = batch->batch.source;
    struct described_source *source = map_get(&file->sources, id, 0);
    if (!source) {
        const struct tbus_process *process = &batch->process->info;
        source = xmemdup(&(struct described_source){batch->process}, sizeof *source);
        map_put(&file->sources, id, 0, source);
        composer_define_source(
            &file->composer,
            &(struct source){id, process->id, process->pid, process->name, batch->process->former});
    }
    copy_annotations(file, id, source);

    for (size_t i = 0; i < batch->sites.count; i++) {
        struct site_definition definition;
        if (composer_has_site(&file->composer, id, batch->sites.items[i].id))
            continue;
        timeline_define_site(batch->sites.items[i].site, &definition);
        definition.id = batch->sites.items[i].id;
        composer_define_site(&file->composer, id, &definition);
    }
    for (size_t i = 0; i < batch->clock.samples.count; i++)
        composer_define_sample(&file->composer, &batch->clock.samples.items[i],
                               batch->clock.ticks_per_second);
}

/* Ticks from either side of a reset cannot share a segment. */
static bool clocks_agree(const struct clockmap *known, const struct clockmap *more)
{
    for (size_t i = 0; i < more->samples.count; i++) {
        const int64_t *at = more->samples.items[i].at;
        if (clockmap_rank(known, COLUMN_TICKS, at[COLUMN_TICKS]) !=
            clockmap_rank(known, COLUMN_MONOTONIC, at[COLUMN_MONOTONIC]))
            return false;
    }
    return true;
}

void merge_file_add(struct merge_file *file, struct merge_folder *folder,
                    const struct merge_batch *batch, const uint8_t *body)
{
    struct buffer *block = &folder->block;
    block->size = 0;
    encode_batch(block, &batch->batch, body, folder->zstd);
    if (file->path && (composer_sealed_size(&file->composer) + block->size > folder->segment_size ||
                       !clocks_agree(&file->composer.clock, &batch->clock)))
        merge_file_seal(file, folder);
    if (!file->path)
        start(file, folder, batch->process->origin);

    describe(file, batch);
    composer_add_batch(&file->composer, &batch->batch, block->data, block->size, &batch->clock);
    if (file->composer.out.size >= WRITE_SIZE)
        write_out(file);
}
