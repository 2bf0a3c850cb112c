/*
 * What libbus learns from the dynamic loader. This takes the loader's lock: only tbus_open() may.
 */
#include <errno.h>
#include <link.h>
#include <sys/mman.h>

#include "libbus/state.h"
#include "libbus/text.h"

/*
 * Libraries may each carry a private libbus. They agree on one identity through an ELF note, which
 * no version script can hide. It holds the distance to that copy's pointer.
 */
#define NOTE_NAME "tracebus"
__attribute__((used, visibility("hidden"))) struct tbus_identity *_Atomic tbus_identity_link;
__asm__(".pushsection .note.tracebus, \"a\", %note\n"
        ".balign 4\n"
        ".long 9, 4, 1\n"
        ".asciz \"" NOTE_NAME "\"\n"
        ".balign 4\n"
        ".long tbus_identity_link - .\n"
        ".popsection");

struct findings {
    struct tbus_identity *identity;
    uint64_t data_size;
};

static size_t round_up(size_t size, size_t unit)
{
    return (size + unit - 1) & ~(unit - 1);
}

const ElfW(Nhdr) * tbus_find_note(uintptr_t bias, const ElfW(Phdr) * segment, const char *name,
                                  size_t name_size, uint32_t type, const void **contents)
{
    size_t unit = segment->p_align == 8 ? 8 : 4;
    const char *at = (const char *)(bias + segment->p_vaddr);
    const char *end = at + segment->p_memsz;
    while (segment->p_type == PT_NOTE && at + sizeof(ElfW(Nhdr)) <= end) {
        const ElfW(Nhdr) *note = (const void *)at;
        const char *description = at + round_up(sizeof *note + note->n_namesz, unit);
        at = description + round_up(note->n_descsz, unit);
        if (at <= end && note->n_type == type && note->n_namesz == name_size &&
            tbus_is_same(note + 1, name, name_size)) {
            *contents = description;
            return note;
        }
    }
    return NULL;
}

static void meet_copy(struct findings *found, const int32_t *distance)
{
    struct tbus_identity *_Atomic *link = (void *)((const char *)distance + *distance);
    if (!found->identity)
        found->identity = atomic_load(link);
}

static int visit_module(struct dl_phdr_info *module, size_t size, void *context)
{
    struct findings *found = context;
    int64_t data_size = 0;
    for (int i = 0; i < module->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &module->dlpi_phdr[i];
        const void *note;
        if (tbus_find_note(module->dlpi_addr, segment, NOTE_NAME, sizeof NOTE_NAME, 1, &note))
            meet_copy(found, note);
        else if (segment->p_type == PT_LOAD && segment->p_flags & PF_W)
            data_size += (int64_t)segment->p_filesz;
        else if (segment->p_type == PT_GNU_RELRO)
            data_size -= (int64_t)segment->p_filesz;
    }
    found->data_size += data_size > 0 ? (uint64_t)data_size : 0;
    return 0;
}

/* Runs as a callback so that the loader's lock keeps two copies from both making an identity. */
static int settle_identity(struct dl_phdr_info *module, size_t size, void *context)
{
    struct findings *found = context;
    dl_iterate_phdr(visit_module, found);
    if (!atomic_load(&tbus_identity_link))
        tbus_note_paths();
    if (!found->identity)
        found->identity = tbus_map_unforked(sizeof *found->identity);
    atomic_store(&tbus_identity_link, found->identity);
    return 1;
}

int tbus_survey_modules(void)
{
    struct findings found = {.identity = atomic_load(&tbus_identity_link)};
    dl_iterate_phdr(settle_identity, &found);
    if (!found.identity)
        return -ENOMEM;

    /*
     * A new site may make no system call, so its room must be there already. Every site is a
     * struct in initialised data, which bounds their number; an entry is about thrice that size.
     */
    atomic_store(&tbus_program.static_table_need, 3 * found.data_size);
    return 0;
}

void tbus_forget_identity(void)
{
    struct tbus_identity *own = atomic_exchange(&tbus_identity_link, NULL);
    struct findings found = {0};
    dl_iterate_phdr(visit_module, &found);
    if (!found.identity)
        munmap(own, sizeof *own);
}
