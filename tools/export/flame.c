#include "tools/export/flame.h"

#include <ctype.h>
#include <xxhash.h>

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
    if (same_name->height > into->height)
        into->height = same_name->height;
    /* Moving the fewer children keeps all merges together near linear time. */
    if (same_name->children.count > into->children.count) {
        struct map more = same_name->children;
        same_name->children = into->children;
        into->children = more;
    }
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

struct flame *flame_child(struct flame *parent, const char *name)
{
    uint64_t key = XXH3_64bits(name, strlen(name));
    if (!map_get(&parent->children, key, 0))
        flame_adopt(parent, flame_new(name, key, 0));
    return map_get(&parent->children, key, 0);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp((*(struct flame *const *)a)->name, (*(struct flame *const *)b)->name);
}

/* Perl, and so flamegraph.pl, counts Unicode's spaces as blanks too. */
static bool ends_in_blank(const char *start, const char *end)
{
    static const char *const blanks[] = {" ",      "\u00a0", "\u1680", "\u2000", "\u2001", "\u2002",
                                         "\u2003", "\u2004", "\u2005", "\u2006", "\u2007", "\u2008",
                                         "\u2009", "\u200a", "\u202f", "\u205f", "\u3000"};
    for (size_t i = 0; i < ARRAY_SIZE(blanks); i++) {
        size_t size = strlen(blanks[i]);
        if ((size_t)(end - start) >= size && memcmp(end - size, blanks[i], size) == 0)
            return true;
    }
    return false;
}

/* A line that ends in two numbers means "before" and "after", so "pass 1" becomes "pass #1". */
static char *mark_last_number(char *start, char *end)
{
    char *number = end;
    while (number > start && (isdigit((unsigned char)number[-1]) || number[-1] == '.'))
        number--;
    if ((number < end && *number == '.') || !ends_in_blank(start, number))
        return end;
    memmove(number + 1, number, (size_t)(end - number));
    *number = '#';
    return end + 1;
}

/* The format has no way to escape its separator. */
static void append_frame(struct buffer *path, const char *name)
{
    size_t size = strlen(name);
    char *at = (char *)buffer_room(path, escape_room(size) + 2);
    char *end =
        size ? mark_last_number(at, put_visible(at, name, size)) : put_text(at, "[unnamed]");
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
