/* What the passes of `tracebus explain` share. */
#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#include "tools/explain/explain.h"

const char *inquiry_intern(struct inquiry *inquiry, const char *text, size_t size)
{
    XXH128_hash_t hash = XXH3_128bits(text, size);
    char *name = map_get(&inquiry->names, hash.low64, hash.high64);
    if (!name) {
        name = xasprintf("%.*s", (int)size, text);
        map_put(&inquiry->names, hash.low64, hash.high64, name);
    }
    return name;
}

static const char *intern(struct inquiry *inquiry, const char *text)
{
    return inquiry_intern(inquiry, text, strlen(text));
}

const char *inquiry_name(struct inquiry *inquiry, const struct timeline_site *site)
{
    const char **name = array_at(&inquiry->site_names, site->name_index);
    if (!*name)
        *name = intern(inquiry, site->info.name);
    return *name;
}

const struct actor *inquiry_actor(struct inquiry *inquiry, const struct tbus_thread *thread)
{
    const struct tbus_process *process = thread->process;
    struct actor *actor = map_get(&inquiry->actors, process->id, thread->number);
    if (!actor) {
        actor = xcalloc(1, sizeof *actor);
        *actor = (struct actor){process->id,
                                thread->number,
                                process->pid,
                                thread->tid,
                                intern(inquiry, process->name),
                                intern(inquiry, thread->name),
                                intern(inquiry, process->host)};
        map_put(&inquiry->actors, process->id, thread->number, actor);
    }
    return actor;
}

void inquiry_read(struct inquiry *inquiry, int64_t from, int64_t to,
                  const struct span_consumer *consumer)
{
    char from_text[NUMBER_ROOM], to_text[NUMBER_ROOM];
    snprintf(from_text, sizeof from_text, "%" PRId64, from);
    snprintf(to_text, sizeof to_text, "%" PRId64, to);
    struct input_settings settings = inquiry->settings;
    settings.from = from > 0 ? from_text : NULL;
    settings.to = to > 0 ? to_text : NULL;
    settings.last = 0;
    settings.names = settings.hosts = NULL;
    settings.pids.count = settings.tids.count = 0;
    settings.quiet = true;

    free(inquiry->site_names.items);
    memset(&inquiry->site_names, 0, sizeof inquiry->site_names);
    struct input *input = input_open(&settings, inquiry->paths, inquiry->path_count);
    spans_run(input, consumer);
    input_close(input); /* the first pass has given the status */
}

void inquiry_free(struct inquiry *inquiry)
{
    map_for_each (entry, &inquiry->names)
        free(entry->value);
    map_for_each (entry, &inquiry->actors)
        free(entry->value);
    map_free(&inquiry->names);
    map_free(&inquiry->actors);
    map_free(&inquiry->scheduled);
    free(inquiry->site_names.items);
}

bool instance_is(const struct instance *instance, const struct span *span)
{
    const struct tbus_thread *thread = &span->thread->info;
    return span->start == instance->start && span->type == instance->type &&
           span->id == instance->id && thread->number == instance->actor->number &&
           thread->process->id == instance->actor->process &&
           strcmp(span->site->info.name, instance->name) == 0;
}
