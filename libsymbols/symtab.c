/*
 * A symbol names only the addresses that its size covers, so code that a stripped binary does not
 * export gets no name, and never that of its neighbour.
 *
 * Several symbols may have one address. Either they are aliases of one function (write, __write),
 * or the toolchain has folded functions with equal code into one, and nothing tells which of them
 * was called. The table does not say which is the case, but aliases have habits: they are weak,
 * start with an underscore, or belong to an old version of a library. Of those the best known is
 * shown, and of all others every name.
 */
#include "libsymbols/symtab.h"

#include <string.h>
#include <xxhash.h>

#include "libsymbols/demangle.h"
#include "libsymbols/files.h"

enum {
    MAX_FOLDED_NAMES = 8, /* that are spelt out */
    VERSION_HIDDEN = 0x8000,

    /* The bits of a symbol's rank. Below them, fewer underscores and then fewer letters win. */
    RANK_SIZED = 1 << 20,
    RANK_NO_ALIAS = 1 << 19,
    RANK_CURRENT = 1 << 18,
    RANK_PUBLIC = 1 << 17,
};

/* The second half of a key in `stems`. */
enum stem_fact {
    STEM_FIRST_SYMBOL,
    STEM_IN_TWO_FILES,
    STEM_HAS_RESOLVER,
};

static uint32_t rank_of(const GElf_Sym *symbol, const char *name, bool hidden_version)
{
    int binding = GELF_ST_BIND(symbol->st_info);
    size_t underscores = strspn(name, "_"), length = strcspn(name, "@");
    bool old = hidden_version || (name[length] == '@' && name[length + 1] != '@');
    bool alias = old || (!is_mangled(name) && (underscores > 0 || binding == STB_WEAK));
    uint32_t rank = length < UINT8_MAX ? UINT8_MAX - (uint32_t)length : 0;
    rank |= underscores < 3 ? (3 - (uint32_t)underscores) << 8 : 0;
    rank |= binding != STB_LOCAL ? RANK_PUBLIC : 0;
    rank |= old ? 0 : RANK_CURRENT;
    rank |= alias ? 0 : RANK_NO_ALIAS;
    rank |= symbol->st_size ? RANK_SIZED : 0;
    return rank;
}

/* A label with no size inside a function would hide the rest of that function from a search. */
static void drop_inner_labels(range_list *functions)
{
    size_t kept = 0;
    uint64_t covered_until = 0;
    for (size_t i = 0; i < functions->count; i++) {
        const struct range *function = &functions->items[i];
        if (function->rank & RANK_SIZED)
            covered_until = function->end;
        else if (function->start < covered_until)
            continue;
        functions->items[kept++] = *function;
    }
    functions->count = kept;
}

void symtab_read(struct symtab *symtab, Elf *elf)
{
    Elf_Scn *section = find_section(elf, SHT_SYMTAB);
    Elf_Data *versions = section ? NULL : elf_getdata(find_section(elf, SHT_GNU_versym), NULL);
    section = section ? section : find_section(elf, SHT_DYNSYM);
    GElf_Shdr header;
    Elf_Data *data = gelf_getshdr(section, &header) ? elf_getdata(section, NULL) : NULL;
    const char *file = NULL;
    GElf_Sym symbol;
    for (int i = 0; data && gelf_getsym(data, i, &symbol); i++) {
        int type = GELF_ST_TYPE(symbol.st_info);
        const char *name = elf_strptr(elf, header.sh_link, symbol.st_name);
        if (type == STT_FILE)
            file = name && *name && *name != '<' ? name : NULL; /* LTO's is "<artificial>" */
        /* An undefined function with a value has its address in this file's PLT. */
        if ((type != STT_FUNC && type != STT_GNU_IFUNC) || !symbol.st_value || !name || !*name)
            continue;
        GElf_Versym version = 0;
        gelf_getversym(versions, i, &version);
        bool is_static = GELF_ST_BIND(symbol.st_info) == STB_LOCAL &&
                         GELF_ST_VISIBILITY(symbol.st_other) == STV_DEFAULT;
        *array_push(&symtab->functions) = (struct range){
            .start = symbol.st_value,
            .end = symbol.st_value + (symbol.st_size ? symbol.st_size : 1),
            .rank = rank_of(&symbol, name, version & VERSION_HIDDEN),
            .symbol = {.name = name, .file = is_static ? file : NULL},
        };
    }
    ranges_sort(&symtab->functions);
    drop_inner_labels(&symtab->functions);
}

static uint64_t hash_stem(const char *name)
{
    return XXH3_64bits(name, strcspn(name, "."));
}

static void index_stems(struct symtab *symtab)
{
    for (size_t i = 0; i < symtab->functions.count; i++) {
        struct range *function = &symtab->functions.items[i];
        uint64_t stem = hash_stem(function->symbol.name);
        const struct range *first = map_get(&symtab->stems, stem, STEM_FIRST_SYMBOL);
        if (!first)
            map_put(&symtab->stems, stem, STEM_FIRST_SYMBOL, function);
        else if (first->symbol.file != function->symbol.file)
            map_put(&symtab->stems, stem, STEM_IN_TWO_FILES, function);
        if (strcmp(strchrnul(function->symbol.name, '.'), ".resolver") == 0)
            map_put(&symtab->stems, stem, STEM_HAS_RESOLVER, function);
    }
}

static bool stem_has(struct symtab *symtab, const char *name, enum stem_fact fact)
{
    if (symtab->stems.count == 0)
        index_stems(symtab);
    return map_get(&symtab->stems, hash_stem(name), fact);
}

/* The builds of a function for several CPUs are named total.avx2, total.default and so on. */
static char *readable_name(struct symtab *symtab, const char *symbol)
{
    char *name = demangle(symbol);
    if (strchr(name, '.') && !is_mangled(symbol) && stem_has(symtab, name, STEM_HAS_RESOLVER))
        *strchr(name, '.') = '\0';
    return name;
}

/* As preadv64 is of preadv. */
static bool is_large_file_alias(const char *name, const char *original)
{
    size_t length = strcspn(original, "@");
    return strncmp(name, original, length) == 0 && strncmp(name + length, "64", 2) == 0;
}

static int compare_names(const void *first, const void *second)
{
    return strcmp(*(char *const *)first, *(char *const *)second);
}

/* Joins the different ones of these names, and frees them all. */
static struct symtab_function join_names(char **names, size_t count)
{
    qsort(names, count, sizeof *names, compare_names);
    size_t different = 1;
    char *text = xstrdup(names[0]);
    for (size_t i = 1; i < count; i++) {
        if (strcmp(names[i], names[i - 1]) == 0 || ++different > MAX_FOLDED_NAMES)
            continue;
        char *longer = xasprintf("%s or %s", text, names[i]);
        free(text);
        text = longer;
    }
    if (different > MAX_FOLDED_NAMES) {
        char *longer = xasprintf("%s or %zu more", text, different - MAX_FOLDED_NAMES);
        free(text);
        text = longer;
    }
    for (size_t i = 0; i < count; i++)
        free(names[i]);
    return (struct symtab_function){.name = text, .folded = different > 1};
}

struct symtab_function symtab_look_up(struct symtab *symtab, uint64_t address)
{
    const struct range *best = ranges_find(&symtab->functions, address);
    if (!best)
        return (struct symtab_function){0};
    ARRAY(char *) names = {0};
    *array_push(&names) = readable_name(symtab, best->symbol.name);
    for (const struct range *other = best; other > symtab->functions.items;) {
        other--;
        if (other->start != best->start || !(other->rank & RANK_NO_ALIAS))
            break;
        if (other->end == best->end && !is_large_file_alias(other->symbol.name, best->symbol.name))
            *array_push(&names) = readable_name(symtab, other->symbol.name);
    }
    struct symtab_function function = join_names(names.items, names.count);
    free(names.items);
    if (best->symbol.file && stem_has(symtab, best->symbol.name, STEM_IN_TWO_FILES))
        function.file = best->symbol.file;
    return function;
}

void symtab_free(struct symtab *symtab)
{
    free(symtab->functions.items);
    map_free(&symtab->stems);
}
