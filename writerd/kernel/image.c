#include "writerd/kernel/image.h"

#include <elfutils/libdwelf.h>
#include <gelf.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/code.h"
#include "common/ticks.h"

#define KEPT_UNUSED (5 * SECOND) /* for a script that runs one program again and again */

static void describe(struct elf_image *image, const char *path)
{
    const void *id = "";
    ssize_t size = dwelf_elf_gnu_build_id(image->elf, &id);
    size = size > 0 && size <= TBUS_MAX_BUILD_ID ? size : 0;
    uint64_t hash = size ? XXH3_64bits(id, (size_t)size) : XXH3_64bits(path, strlen(path));
    image->number = (uint32_t)hash | TBUS_MODULE_BIT;
    const struct tbus_module_annotation fixed = {image->number, (uint32_t)size};
    buffer_append(&image->annotation, &fixed, sizeof fixed);
    buffer_append(&image->annotation, id, (size_t)size);
    buffer_append(&image->annotation, path, strlen(path) + 1);
}

static struct elf_image *image_new(Elf *elf, int fd, const char *path)
{
    if (!elf || elf_kind(elf) != ELF_K_ELF || gelf_getclass(elf) != ELFCLASS64) {
        elf_end(elf);
        return NULL;
    }
    struct elf_image *image = xcalloc(1, sizeof *image);
    *image = (struct elf_image){.fd = fd, .elf = elf, .cfi = dwarf_getcfi_elf(elf)};
    describe(image, path);
    return image;
}

struct elf_image *images_open(struct elf_images *images, int fd, const char *path)
{
    struct stat file = {0};
    fstat(fd, &file);
    const int64_t version[] = {(int64_t)file.st_dev, file.st_size, file.st_ctim.tv_sec,
                               file.st_ctim.tv_nsec};
    uint64_t hash = XXH3_64bits(version, sizeof version);
    struct elf_image *image = map_get(&images->by_file, file.st_ino, hash);
    if (!image) {
        elf_version(EV_CURRENT);
        image = image_new(elf_begin(fd, ELF_C_READ, NULL), fd, path);
        if (image)
            map_put(&images->by_file, file.st_ino, hash, image);
    }
    if (!image || image->fd != fd)
        close(fd);
    return image;
}

/* Every process has the same one as we do. */
struct elf_image *images_open_vdso(struct elf_images *images)
{
    struct elf_image *image = map_get(&images->by_file, 0, 0);
    Elf64_Ehdr *header = (Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR);
    if (image || !header)
        return image;
    elf_version(EV_CURRENT);
    size_t size = header->e_shoff + (size_t)header->e_shnum * header->e_shentsize;
    image = image_new(elf_memory((char *)header, size), -1, "linux-vdso.so.1");
    if (image)
        map_put(&images->by_file, 0, 0, image);
    return image;
}

static bool next_code_segment(const struct elf_image *image, int *index, GElf_Phdr *segment)
{
    while (gelf_getphdr(image->elf, (*index)++, segment))
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X)
            return true;
    return false;
}

bool image_offset_shift(const struct elf_image *image, uint64_t offset, uint64_t size,
                        uint64_t *shift)
{
    GElf_Phdr segment;
    for (int index = 0; next_code_segment(image, &index, &segment);) {
        if (segment.p_offset < offset + size && offset < segment.p_offset + segment.p_filesz) {
            *shift = segment.p_offset - segment.p_vaddr;
            return segment.p_vaddr + segment.p_memsz <= UINT32_MAX;
        }
    }
    return false;
}

bool image_read_code(const struct elf_image *image, uint64_t address, void *to, size_t size)
{
    GElf_Phdr segment;
    for (int index = 0; next_code_segment(image, &index, &segment);)
        if (address - segment.p_vaddr < segment.p_filesz)
            return pread(image->fd, to, size,
                         (off_t)(address - segment.p_vaddr + segment.p_offset)) == (ssize_t)size;
    return false;
}

static enum evidence_wait wait_of_symbol(const char *name)
{
    static const struct {
        const char *prefix;
        enum evidence_wait kind;
    } families[] = {
        {"pthread_mutex_", WAIT_MUTEX},    {"pthread_rwlock_", WAIT_RWLOCK},
        {"pthread_cond_", WAIT_CONDITION}, {"sem_", WAIT_SEMAPHORE},
        {"new_sem_", WAIT_SEMAPHORE},
    };
    name += strspn(name, "_");
    for (size_t i = 0; i < ARRAY_SIZE(families); i++)
        if (strncmp(name, families[i].prefix, strlen(families[i].prefix)) == 0)
            return families[i].kind;
    return WAIT_OTHER;
}

/* Returns whether the file has such a table. */
static bool read_symbols(struct elf_image *image, uint32_t type)
{
    GElf_Shdr header;
    Elf_Scn *section = NULL;
    do {
        section = elf_nextscn(image->elf, section);
    } while (section && !(gelf_getshdr(section, &header) && header.sh_type == type));
    Elf_Data *data = section ? elf_getdata(section, NULL) : NULL;
    GElf_Sym symbol;
    for (int i = 0; data && gelf_getsym(data, i, &symbol); i++) {
        const char *name = elf_strptr(image->elf, header.sh_link, symbol.st_name);
        enum evidence_wait kind = name && symbol.st_size ? wait_of_symbol(name) : WAIT_OTHER;
        if (kind != WAIT_OTHER && GELF_ST_TYPE(symbol.st_info) == STT_FUNC)
            *array_push(&image->waiting_functions) =
                (struct waiting_function){symbol.st_value, symbol.st_value + symbol.st_size, kind};
    }
    return data != NULL;
}

enum evidence_wait image_wait_at(struct elf_image *image, uint64_t address)
{
    /* The full table may be huge, and only a static program has libc's functions there alone. */
    if (!image->has_read_symbols && !read_symbols(image, SHT_DYNSYM))
        read_symbols(image, SHT_SYMTAB);
    image->has_read_symbols = true;
    for (size_t i = 0; i < image->waiting_functions.count; i++) {
        const struct waiting_function *function = &image->waiting_functions.items[i];
        if (function->start <= address && address < function->end)
            return function->kind;
    }
    return WAIT_OTHER;
}

static void image_free(struct elf_image *image)
{
    map_for_each (entry, &image->rules)
        free(entry->value);
    map_free(&image->rules);
    dwarf_cfi_end(image->cfi);
    elf_end(image->elf);
    if (image->fd >= 0)
        close(image->fd);
    buffer_free(&image->annotation);
    free(image->waiting_functions.items);
    free(image);
}

void images_tidy(struct elf_images *images, int64_t now)
{
    struct map kept = {0};
    map_for_each (entry, &images->by_file) {
        struct elf_image *image = entry->value;
        if (image->users > 0 || !image->unused_since)
            image->unused_since = now;
        if (now - image->unused_since > KEPT_UNUSED)
            image_free(image);
        else
            map_put(&kept, entry->key[0], entry->key[1], image);
    }
    map_free(&images->by_file);
    images->by_file = kept;
}

void images_free(struct elf_images *images)
{
    map_for_each (entry, &images->by_file)
        image_free(entry->value);
    map_free(&images->by_file);
}
