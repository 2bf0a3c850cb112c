#include "tools/export/flame.h"

#include "common/buffer.h"

struct flame *flame_new(const char *name, uint64_t key, uint64_t weight)
{
    struct flame *flame = xrealloc(NULL, 1, sizeof *flame);
    *flame = (struct flame){name, key, weight, .height = 1};
    return flame;
}

void flame_merge(struct flame *into, struct flame *same_name)
{
    into->weight += same_name->weight;
    map_for_each (entry, &same_name->children)
        flame_adopt(into, entry->value);
    map_free(&same_name->children);
    free(same_name);
}

void flame_adopt(struct flame *parent, struct flame *child)
{
    if (child->height >= parent->height)
        parent->height = child->height + 1;
    struct flame *twin = map_get(&parent->children, child->key, 0);
    if (twin)
        flame_merge(twin, child);
    else
        map_put(&parent->children, child->key, 0, child);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp((*(struct flame *const *)a)->name, (*(struct flame *const *)b)->name);
}

/* The format has no way to escape its separator. */
static void append_frame(struct buffer *path, const char *name)
{
    size_t size = strlen(name);
    char *at = (char *)buffer_room(path, escape_room(size));
    char *end = size ? put_visible(at, name, size) : put_text(at, "[unnamed]");
    for (path->size += (size_t)(end - at); at < end; at++)
        if (*at == ';')
            *at = ',';
}

/* `path` is empty, or ends in the separator. */
static void write_children(struct flame *parent, struct buffer *path, struct output *out)
{
    struct flame **sorted = xcalloc(parent->children.count, sizeof(struct flame *));
    size_t count = 0, parent_size = path->size;
    map_for_each (entry, &parent->children)
        sorted[count++] = entry->value;
    qsort(sorted, count, sizeof(struct flame *), compare_names);
    for (size_t i = 0; i < count; i++) {
        append_frame(path, sorted[i]->name);
        if (sorted[i]->weight) {
            output_bytes(out, path->data, path->size);
            output_char(out, ' ');
            output_u64(out, sorted[i]->weight);
            output_char(out, '\n');
        }
        buffer_append(path, ";", 1);
        write_children(sorted[i], path, out);
        path->size = parent_size;
    }
    free(sorted);
    map_free(&parent->children);
    free(parent);
}

void flame_write(struct flame *root, struct output *out)
{
    struct buffer path = {0};
    write_children(root, &path, out);
    buffer_free(&path);
}

void flame_free(struct flame *flame)
{
    map_for_each (entry, &flame->children)
        flame_free(entry->value);
    map_free(&flame->children);
    free(flame);
}
