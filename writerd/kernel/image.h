/* The ELF files that watched processes run: their identity, and how to unwind through them. */
#ifndef WRITERD_KERNEL_IMAGE_H
#define WRITERD_KERNEL_IMAGE_H

#include <elfutils/libdw.h>

#include "common/buffer.h"
#include "common/evidence.h"
#include "common/map.h"

/* A function of libc that waits on a futex, and what that wait is. */
struct waiting_function {
    uint64_t start, end;
    enum evidence_wait kind;
};

/*
 * Addresses are those that the file gives. It is read with pread(), so truncating it is harmless.
 */
struct elf_image {
    int fd; /* -1 for the vDSO */
    Elf *elf;
    Dwarf_CFI *cfi;           /* or NULL */
    uint32_t number;          /* of its module, in code ids */
    struct buffer annotation; /* that describes the module */
    struct map rules;         /* unwind.c's, by address; freed with the image */
    bool has_read_symbols;
    ARRAY(struct waiting_function) waiting_functions;
    size_t users;
    int64_t unused_since;
};

/* Empty when zeroed. */
struct elf_images {
    struct map by_file;
};

/* Takes over the descriptor. Returns NULL if it is no ELF file for this machine. */
struct elf_image *images_open(struct elf_images *images, int fd, const char *path);

struct elf_image *images_open_vdso(struct elf_images *images);

/* What to subtract from a file offset in this executable range to get an address. */
bool image_offset_shift(const struct elf_image *image, uint64_t offset, uint64_t size,
                        uint64_t *shift);

/* Returns false unless all of them could be read. */
bool image_read_code(const struct elf_image *image, uint64_t address, void *to, size_t size);

/* WAIT_OTHER unless the address is in one of the POSIX functions for locks and conditions. */
enum evidence_wait image_wait_at(struct elf_image *image, uint64_t address);

/* Frees those that have had no user for a while. */
void images_tidy(struct elf_images *images, int64_t now);

void images_free(struct elf_images *images);

#endif
