#include "writerd/kernel/address_space.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/ticks.h"
#include "writerd/kernel/procfs.h"

#define DELETED " (deleted)"

enum {
    READING_SHARE = 20
};

static size_t first_ending_after(const struct address_space *space, uint64_t address)
{
    size_t low = 0, high = space->mappings.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (space->mappings.items[middle].end > address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static void release(struct code_mapping *mapping)
{
    if (mapping->image)
        mapping->image->users--;
    free(mapping->path);
}

void address_space_add(struct address_space *space, const struct perf_mapping *mapping)
{
    size_t first = first_ending_after(space, mapping->start), last = first;
    uint64_t end = mapping->start + mapping->size;
    for (; last < space->mappings.count && space->mappings.items[last].start < end; last++) {
        struct code_mapping *known = &space->mappings.items[last];
        if (known->start <= mapping->start && end <= known->end && known->inode == mapping->inode &&
            (!known->inode || known->start - known->offset == mapping->start - mapping->offset))
            return;
        release(known);
    }
    size_t after = space->mappings.count - last;
    (void)array_push(&space->mappings);
    struct code_mapping *at = &space->mappings.items[first];
    memmove(at + 1, &space->mappings.items[last], after * sizeof *at);
    space->mappings.count = first + 1 + after;

    size_t length = strlen(mapping->path);
    if (length > strlen(DELETED) && strcmp(mapping->path + length - strlen(DELETED), DELETED) == 0)
        length -= strlen(DELETED);
    *at = (struct code_mapping){.start = mapping->start,
                                .end = end,
                                .offset = mapping->offset,
                                .inode = mapping->inode,
                                .path = xasprintf("%.*s", (int)length, mapping->path)};
}

/* A line is: START-END PERMISSIONS OFFSET DEVICE INODE PATH. Returns the permissions, or NULL. */
static const char *parse_line(char *line, struct perf_mapping *mapping)
{
    mapping->start = strtoull(line, &line, 16);
    mapping->size = strtoull(line + 1, &line, 16) - mapping->start;
    if (strlen(line) < strlen(" r-xp "))
        return NULL;
    const char *permissions = line + 1;
    mapping->offset = strtoull(line + strlen(" r-xp "), &line, 16);
    mapping->inode = strtoull(strchrnul(line + 1, ' '), &line, 10);
    line[strcspn(line, "\n")] = '\0';
    mapping->path = line + strspn(line, " ");
    return permissions;
}

static void add_line(struct address_space *space, char *line)
{
    struct perf_mapping mapping;
    const char *permissions = parse_line(line, &mapping);
    if (permissions && permissions[2] == 'x')
        address_space_add(space, &mapping);
}

bool address_space_sharing(pid_t tid, uint64_t address, struct memory_sharing *sharing)
{
    *sharing = (struct memory_sharing){0};
    FILE *maps = fopen(procfs_path(tid, "maps").text, "re");
    if (!maps)
        return false;
    char *line = NULL;
    struct perf_mapping mapping = {0};
    for (size_t size = 0; mapping.start <= address && getline(&line, &size, maps) > 0;) {
        const char *permissions = parse_line(line, &mapping);
        if (permissions && address - mapping.start < mapping.size)
            *sharing = (struct memory_sharing){.is_shared = permissions[3] == 's',
                                               .is_anonymous =
                                                   strcmp(mapping.path, "/dev/zero" DELETED) == 0,
                                               .inode = mapping.inode};
    }
    free(line);
    fclose(maps);
    return mapping.size > 0;
}

bool address_space_read(struct address_space *space, pid_t tid, int64_t interval)
{
    int64_t now = tbus_monotonic_ns();
    if (space->read_at && now - space->read_at < interval + READING_SHARE * space->reading_took)
        return false;
    space->read_at = now;
    FILE *maps = fopen(procfs_path(tid, "maps").text, "re");
    if (!maps)
        return false;
    int64_t start = tbus_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    char *line = NULL;
    for (size_t size = 0; getline(&line, &size, maps) > 0;)
        add_line(space, line);
    free(line);
    fclose(maps);
    space->reading_took = tbus_clock_ns(CLOCK_THREAD_CPUTIME_ID) - start;
    return true;
}

/* The name may by now lead to another build, or to a device that opening would disturb. */
static int open_if_same(const char *path, uint64_t inode)
{
    int handle = open(path, O_PATH | O_CLOEXEC), fd = -1;
    if (handle < 0)
        return -1;
    struct stat file;
    char again[32];
    snprintf(again, sizeof again, "/proc/self/fd/%d", handle);
    if (fstat(handle, &file) == 0 && S_ISREG(file.st_mode) && file.st_ino == inode)
        fd = open(again, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    close(handle);
    return fd;
}

static int open_mapped_file(const struct code_mapping *mapping, pid_t tid)
{
    char *in_its_root = xasprintf("%s%s", procfs_path(tid, "root").text, mapping->path);
    const struct proc_path program = procfs_path(tid, "exe");
    const struct proc_path link =
        procfs_path(tid, "map_files/%" PRIx64 "-%" PRIx64, mapping->start, mapping->end);
    /* The last two also reach a file that has been deleted, as by an upgrade. */
    const char *const ways[] = {in_its_root, mapping->path, program.text, link.text};
    int fd = -1;
    for (size_t i = 0; i < ARRAY_SIZE(ways) && fd < 0; i++)
        fd = open_if_same(ways[i], mapping->inode);
    free(in_its_root);
    return fd;
}

static void open_image(struct code_mapping *mapping, struct elf_images *images, pid_t tid)
{
    struct elf_image *image = NULL;
    if (strcmp(mapping->path, "[vdso]") == 0) {
        image = images_open_vdso(images);
        mapping->offset = 0;
    } else if (mapping->inode) {
        int fd = open_mapped_file(mapping, tid);
        image = fd >= 0 ? images_open(images, fd, mapping->path) : NULL;
    }
    uint64_t shift;
    if (!image ||
        !image_offset_shift(image, mapping->offset, mapping->end - mapping->start, &shift))
        return;
    mapping->image = image;
    mapping->bias = mapping->start - mapping->offset + shift;
    image->users++;
}

struct code_mapping *address_space_find(struct address_space *space, struct elf_images *images,
                                        pid_t tid, uint64_t address)
{
    size_t index = first_ending_after(space, address);
    if (index == space->mappings.count || space->mappings.items[index].start > address)
        return NULL;
    struct code_mapping *mapping = &space->mappings.items[index];
    if (!mapping->opened)
        open_image(mapping, images, tid);
    mapping->opened = true;
    return mapping;
}

void address_space_copy(struct address_space *child, const struct address_space *parent)
{
    for (size_t i = 0; i < parent->mappings.count; i++) {
        struct code_mapping *copy = array_push(&child->mappings);
        *copy = parent->mappings.items[i];
        copy->path = xstrdup(copy->path);
        copy->announced = false;
        if (copy->image)
            copy->image->users++;
    }
}

void address_space_free(struct address_space *space)
{
    for (size_t i = 0; i < space->mappings.count; i++)
        release(&space->mappings.items[i]);
    free(space->mappings.items);
    *space = (struct address_space){0};
}
