/*
 * Both the typed name and each symbol are brought into one plain form. Whatever the user left out,
 * be it parameters, template arguments or scopes, is left out of the symbol too.
 */
#include "libsymbols/probes/lookup.h"

#include <ctype.h>
#include <string.h>

#include "libsymbols/demangle.h"
#include "libsymbols/probes/plain_name.h"

enum {
    SUGGESTIONS = 3,
    LONGEST_COMPARED = 255,
};

enum name_match {
    MATCH_NONE,
    MATCH_SOME_PARTS, /* an inline namespace is not written */
    MATCH_LAST_PARTS,
    MATCH_WHOLE,
};

static void drop_template_arguments(char *name)
{
    char *out = name, *operator_name = strstr(name, "::operator");
    int depth = 0;
    for (const char *at = name; *at; at++) {
        bool is_bracket = (*at == '<' || *at == '>') && !(operator_name && at > operator_name) &&
                          strncmp(name, "operator", 8) != 0;
        if (is_bracket)
            depth += *at == '<' ? 1 : -1;
        else if (depth == 0)
            *out++ = *at;
    }
    *out = '\0';
}

/* A symbol's name with as much detail as `typed` has, parameters apart. The caller frees it. */
static char *name_like(const char *symbol, const char *typed)
{
    char *readable = demangle_without_parameters(symbol), *plain = plain_text(readable);
    free(readable);
    if (!strchr(typed, '<') || strstr(typed, "operator<"))
        drop_template_arguments(plain);
    return plain;
}

/* 2 if they are spelt as the symbol's, 1 if they mean the same, and else 0. */
static unsigned match_parameters(const char *symbol, const struct plain_name *wanted)
{
    /* Empty parentheses are how prose marks any function, so they match every overload. */
    if (!wanted->parameters || strcmp(wanted->parameters, "()") == 0)
        return 2;
    char *readable = demangle(symbol);
    struct plain_name own = plain_name_of(readable);
    unsigned match = 2;
    if (own.parameters && strcmp(own.parameters, wanted->parameters) != 0)
        match = strcmp(own.bare_parameters, wanted->bare_parameters) == 0;
    plain_name_free(&own);
    free(readable);
    return match;
}

static bool ends_with_parts(const char *name, const char *parts)
{
    size_t size = strlen(name), parts_size = strlen(parts);
    return size > parts_size && name[size - parts_size - 1] == ':' &&
           strcmp(name + size - parts_size, parts) == 0;
}

static bool lacks_inner_scopes(const char *typed, const char *own)
{
    for (const char *rest = typed; (rest = strstr(rest, "::"));) {
        rest += 2;
        if (strncmp(own, typed, (size_t)(rest - typed)) == 0 &&
            ends_with_parts(own + (rest - typed), rest))
            return true;
    }
    return false;
}

static enum name_match match_name(const char *symbol, const char *wanted)
{
    if (strcmp(symbol, wanted) == 0)
        return MATCH_WHOLE;
    char *own = name_like(symbol, wanted);
    enum name_match match = MATCH_NONE;
    if (strcmp(own, wanted) == 0)
        match = MATCH_WHOLE;
    else if (ends_with_parts(own, wanted))
        match = MATCH_LAST_PARTS;
    else if (lacks_inner_scopes(wanted, own))
        match = MATCH_SOME_PARTS;
    free(own);
    return match;
}

/* A word that any matching symbol has in it, mangled or not. It spares demangling all the rest. */
static char *telling_word(const char *qualified)
{
    char *word = xstrdup(strstr(qualified, "operator") ? "" : qualified);
    drop_template_arguments(word);
    size_t start = strlen(word);
    while (start > 0 && is_word_character(word[start - 1]))
        start--;
    return memmove(word, word + start, strlen(word + start) + 1);
}

bool lookup_is_entry(const struct elf_symbol *symbol)
{
    /* A thunk only adjusts `this`, and jumps to the function. */
    return elf_symbol_is_function(symbol) && !strstr(symbol->name, ".cold") &&
           strncmp(symbol->name, "_ZT", 3) != 0;
}

static void add_once(struct found_functions *found, struct found_function function)
{
    for (size_t i = 0; i < found->list.count; i++)
        if (found->list.items[i].file == function.file &&
            found->list.items[i].symbol->address == function.symbol->address)
            return;
    *array_push(&found->list) = function;
}

static char *describe_ambiguity(const struct found_functions *found)
{
    char *first = name_like(found->list.items[0].symbol->name, ""), *both = NULL;
    for (size_t i = 1; i < found->list.count && !both; i++) {
        char *other = name_like(found->list.items[i].symbol->name, "");
        if (strcmp(first, other) != 0)
            both = xasprintf("%s or %s", first, other);
        free(other);
    }
    free(first);
    return both;
}

char *lookup_function(const struct elf_program *program, const char *name,
                      struct found_functions *found)
{
    struct plain_name wanted = plain_name_of(name);
    char *word = telling_word(wanted.qualified);
    unsigned best = 0;
    bool is_whole = true;
    *found = (struct found_functions){0};
    for (size_t i = 0; i < program->files.count; i++) {
        const struct elf_file *file = program->files.items[i];
        for (size_t j = 0; j < file->symbols.count; j++) {
            const struct elf_symbol *symbol = &file->symbols.items[j];
            if (!lookup_is_entry(symbol) || !strstr(symbol->name, word))
                continue;
            enum name_match match = match_name(symbol->name, wanted.qualified);
            unsigned likeness = match ? match_parameters(symbol->name, &wanted) : 0;
            unsigned rank = 8 * match + 2 * likeness + file->is_executable;
            if (likeness == 0 || rank < best)
                continue;
            if (rank > best)
                found->list.count = 0;
            best = rank;
            is_whole = match == MATCH_WHOLE;
            add_once(found, (struct found_function){.file = file, .symbol = symbol});
        }
    }
    free(word);
    plain_name_free(&wanted);
    return is_whole ? NULL : describe_ambiguity(found);
}

/* Levenshtein's, where a change of case is free. */
static size_t edit_distance(const char *a, const char *b)
{
    size_t row[LONGEST_COMPARED + 1], size = strnlen(b, LONGEST_COMPARED);
    for (size_t j = 0; j <= size; j++)
        row[j] = j;
    for (size_t i = 0; a[i] && i < LONGEST_COMPARED; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= size; j++) {
            size_t changed =
                diagonal + (tolower((unsigned char)a[i]) != tolower((unsigned char)b[j - 1]));
            size_t skipped = (row[j] < row[j - 1] ? row[j] : row[j - 1]) + 1;
            diagonal = row[j];
            row[j] = changed < skipped ? changed : skipped;
        }
    }
    return row[size];
}

struct suggestion {
    char *name;
    size_t distance;
};

/* Keeps `shown`, which it then owns, if `compared` or its last parts are among the nearest. */
static void consider(struct suggestion best[SUGGESTIONS], const char *typed, const char *compared,
                     char *shown)
{
    struct suggestion next = {.name = shown, .distance = edit_distance(typed, compared)};
    for (const char *part = compared; (part = strchr(part, ':'));) {
        part += strspn(part, ":");
        size_t distance = edit_distance(typed, part);
        next.distance = distance < next.distance ? distance : next.distance;
    }
    size_t limit = strlen(typed) / 2;
    if (next.distance > limit && strlen(typed) > 3 && strcasestr(compared, typed))
        next.distance = limit;
    for (size_t i = 0; i < SUGGESTIONS && next.name && next.distance <= limit; i++) {
        if (best[i].name && strcmp(best[i].name, next.name) == 0)
            break;
        if (!best[i].name || next.distance < best[i].distance) {
            struct suggestion displaced = best[i];
            best[i] = next;
            next = displaced;
        }
    }
    free(next.name);
}

static void consider_file(struct suggestion best[SUGGESTIONS], const struct plain_name *wanted,
                          const struct elf_file *file, bool of_usdt)
{
    for (size_t i = 0; of_usdt && i < file->usdt.count; i++)
        consider(best, wanted->qualified, file->usdt.items[i].name,
                 xstrdup(file->usdt.items[i].name));
    for (size_t i = 0; !of_usdt && i < file->symbols.count; i++) {
        const char *symbol = file->symbols.items[i].name;
        if (!lookup_is_entry(&file->symbols.items[i]))
            continue;
        char *compared = name_like(symbol, wanted->qualified);
        consider(best, wanted->qualified, compared,
                 wanted->parameters ? demangle(symbol) : xstrdup(compared));
        free(compared);
    }
}

char *lookup_nearest(const struct elf_program *program, const char *name, bool of_usdt,
                     bool *is_typo)
{
    struct plain_name wanted = plain_name_of(name);
    struct suggestion best[SUGGESTIONS] = {0};
    for (size_t i = 0; i < program->files.count; i++)
        consider_file(best, &wanted, program->files.items[i], of_usdt);
    *is_typo = best[0].name && best[0].distance <= 2 && best[0].distance * 3 <= strlen(name);
    plain_name_free(&wanted);

    char *names = best[0].name;
    for (size_t i = 1; i < SUGGESTIONS && best[i].name; i++) {
        char *longer = xasprintf("%s, %s", names, best[i].name);
        free(names);
        free(best[i].name);
        names = longer;
    }
    return names;
}
