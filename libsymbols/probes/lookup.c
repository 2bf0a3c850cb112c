/*
 * Both the typed name and each symbol are brought into one plain form, with no spaces, no `const`
 * and no ABI tags, and split into a qualified name and its parameters. Whatever the user left out,
 * be it parameters, template arguments or leading scopes, is left out of the symbol too.
 */
#include "libsymbols/probes/lookup.h"

#include <ctype.h>
#include <string.h>

#include "libsymbols/demangle.h"

enum {
    SUGGESTIONS = 3,
    LONGEST_COMPARED = 255,
};

enum name_match {
    MATCH_NONE,
    MATCH_LAST_PARTS,
    MATCH_WHOLE,
};

struct plain_name {
    char *qualified;
    char *parameters; /* with their parentheses; NULL if none were given */
};

static bool is_word_character(char c)
{
    return isalnum((unsigned char)c) || c == '_';
}

/* `to` is not longer than `from`. */
static void replace_all(char *text, const char *from, const char *to)
{
    for (char *at = text; (at = strstr(at, from)); at += strlen(to)) {
        memmove(at + strlen(to), at + strlen(from), strlen(at + strlen(from)) + 1);
        memcpy(at, to, strlen(to)); /* NOLINT(bugprone-not-null-terminated-result) */
    }
}

static char *plain_text(const char *text)
{
    char *plain = xcalloc(1, strlen(text) + 1), *out = plain;
    for (const char *at = text; *at; at++) {
        bool starts_word = at == text || !is_word_character(at[-1]);
        if (starts_word && strncmp(at, "const", 5) == 0 && !is_word_character(at[5]))
            at += 4;
        else if (strncmp(at, "[abi:", 5) == 0 && strchr(at, ']'))
            at = strchr(at, ']');
        else if (!isspace((unsigned char)*at))
            *out++ = *at;
    }
    replace_all(plain, "(anonymousnamespace)::", "");
    replace_all(plain, "std::__cxx11::", "std::");
    replace_all(plain, "std::__1::", "std::");
    replace_all(plain, "basic_string<char,std::char_traits<char>,std::allocator<char>>", "string");
    replace_all(plain, "basic_string_view<char,std::char_traits<char>>", "string_view");
    replace_all(plain, "(void)", "()");
    return plain;
}

/* Where the last parentheses open, unless they are the name of operator(); or NULL. */
static char *find_parameters(char *plain)
{
    char *at = strrchr(plain, ')');
    if (!at || at[1 + strspn(at + 1, "&")])
        return NULL;
    for (int depth = 1; depth > 0 && at > plain;) {
        at--;
        depth += (*at == ')') - (*at == '(');
    }
    size_t size = strlen("operator");
    bool is_name = (size_t)(at - plain) >= size && strncmp(at - size, "operator", size) == 0;
    return is_name || at == plain ? NULL : at;
}

static struct plain_name split_name(const char *text)
{
    struct plain_name name = {.qualified = plain_text(text)};
    char *parameters = find_parameters(name.qualified);
    if (parameters) {
        name.parameters = xstrdup(parameters);
        *parameters = '\0';
    }
    if (strncmp(name.qualified, "::", 2) == 0)
        memmove(name.qualified, name.qualified + 2, strlen(name.qualified) - 1);
    return name;
}

static void plain_name_free(struct plain_name *name)
{
    free(name->qualified);
    free(name->parameters);
}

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

static bool has_parameters(const char *symbol, const char *parameters)
{
    char *readable = demangle(symbol);
    struct plain_name own = split_name(readable);
    bool same = !own.parameters || strcmp(own.parameters, parameters) == 0;
    plain_name_free(&own);
    free(readable);
    return same;
}

/* Empty parentheses are how prose marks any function, so they match every overload. */
static enum name_match match_symbol(const char *symbol, const struct plain_name *wanted)
{
    if (strcmp(symbol, wanted->qualified) == 0)
        return MATCH_WHOLE;
    char *own = name_like(symbol, wanted->qualified);
    size_t size = strlen(own), wanted_size = strlen(wanted->qualified);
    enum name_match match = MATCH_NONE;
    if (strcmp(own, wanted->qualified) == 0)
        match = MATCH_WHOLE;
    else if (size > wanted_size && own[size - wanted_size - 1] == ':' &&
             strcmp(own + size - wanted_size, wanted->qualified) == 0)
        match = MATCH_LAST_PARTS;
    free(own);
    if (match && wanted->parameters && strcmp(wanted->parameters, "()") != 0 &&
        !has_parameters(symbol, wanted->parameters))
        return MATCH_NONE;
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
    struct plain_name wanted = split_name(name);
    char *word = telling_word(wanted.qualified);
    unsigned best = 0;
    *found = (struct found_functions){0};
    for (size_t i = 0; i < program->files.count; i++) {
        const struct elf_file *file = program->files.items[i];
        for (size_t j = 0; j < file->symbols.count; j++) {
            const struct elf_symbol *symbol = &file->symbols.items[j];
            if (!lookup_is_entry(symbol) || !strstr(symbol->name, word))
                continue;
            enum name_match match = match_symbol(symbol->name, &wanted);
            unsigned rank = 2 * match + file->is_executable;
            if (match == MATCH_NONE || rank < best)
                continue;
            if (rank > best)
                found->list.count = 0;
            best = rank;
            add_once(found, (struct found_function){.file = file, .symbol = symbol});
        }
    }
    free(word);
    plain_name_free(&wanted);
    return best / 2 == MATCH_LAST_PARTS ? describe_ambiguity(found) : NULL;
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
    struct plain_name wanted = split_name(name);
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
