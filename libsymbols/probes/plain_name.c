#include "libsymbols/probes/plain_name.h"

#include <string.h>

#include "common/alloc.h"

/* `to` is not longer than `from`. */
static void replace_all(char *text, const char *from, const char *to)
{
    for (char *at = text; (at = strstr(at, from)); at += strlen(to)) {
        memmove(at + strlen(to), at + strlen(from), strlen(at + strlen(from)) + 1);
        memcpy(at, to, strlen(to)); /* NOLINT(bugprone-not-null-terminated-result) */
    }
}

char *plain_text(const char *text)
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

static size_t word_size(const char *text)
{
    size_t size = 0;
    while (is_word_character(text[size]))
        size++;
    return size;
}

/* Whether the word at `text` is in a list, in which each has a space on both sides. */
static bool is_among(const char *text, const char *list)
{
    char *word = xasprintf(" %.*s ", (int)word_size(text), text);
    bool found = strstr(list, word);
    free(word);
    return found;
}

/* Whether a word that follows this character names something of the type that ends there. */
static bool ends_type(char last)
{
    return is_word_character(last) || last == '*' || last == '&' || last == '>';
}

static const char *skip_return_type(const char *text)
{
    const char *name = text;
    char last = '\0';
    int depth = 0;
    for (const char *at = text; *at && (*at != '(' || !ends_type(last));) {
        if (depth == 0 && is_word_character(*at) && ends_type(last))
            name = at;
        if (is_among(at, " operator "))
            break;
        depth += (*at == '<' || *at == '(') - (*at == '>' || *at == ')');
        if (!isspace((unsigned char)*at))
            last = *at;
        at += is_word_character(*at) ? word_size(at) : 1;
    }
    return name;
}

static char *put_type(char *out, const char *word)
{
    static const char *const typedefs[][2] = {
        {" size_t uint64_t uintptr_t ", "unsignedlong"},
        {" ssize_t int64_t intptr_t ptrdiff_t off_t time_t ", "long"},
        {" uint32_t ", "unsigned"},
        {" int32_t pid_t ", "int"},
        {" uint16_t ", "unsignedshort"},
        {" int16_t ", "short"},
        {" uint8_t ", "unsignedchar"},
        {" int8_t ", "signedchar"}};
    for (size_t i = 0; i < ARRAY_SIZE(typedefs); i++)
        if (is_among(word, typedefs[i][0]))
            return stpcpy(out, typedefs[i][1]);
    return mempcpy(out, word, word_size(word));
}

static void drop_default_arguments(char *text)
{
    for (char *comma = text; (comma = strchr(comma, ','));) {
        char *end = comma + 1 + word_size(comma + 1);
        if (*end != '<' ||
            !is_among(comma + 1, " allocator char_traits default_delete equal_to hash less ")) {
            comma++;
            continue;
        }
        for (int depth = 1; depth > 0 && *++end;)
            depth += (*end == '<') - (*end == '>');
        end += *end != '\0';
        memmove(comma, end, strlen(end) + 1);
    }
}

/* `text` starts at the parenthesis. */
static char *bare_parameters(const char *text)
{
    char *bare = xcalloc(2, strlen(text) + 1), *out = bare; /* a typedef may double in length */
    for (const char *at = text, *end = strrchr(text, ')'); at <= end;) {
        size_t size = word_size(at);
        if (size == 0) {
            if (!isspace((unsigned char)*at) && *at != ':')
                *out++ = *at;
            at++;
            continue;
        }
        bool is_name = ends_type(out[-1]) && !is_among(at, " char short int long double unsigned ");
        if (!is_name && at[size] != ':' && !is_among(at, " const struct class enum "))
            out = put_type(out, at);
        at += size;
    }
    drop_default_arguments(bare);
    replace_all(bare, "basic_string<char>", "string");
    replace_all(bare, "basic_string_view<char>", "string_view");
    replace_all(bare, "unsignedint", "unsigned");
    return bare;
}

/* Where the last parentheses open, or NULL. */
static const char *last_parentheses(const char *text)
{
    const char *at = strrchr(text, ')');
    for (int depth = 1; at && depth > 0;) {
        if (at == text)
            return NULL;
        at--;
        depth += (*at == ')') - (*at == '(');
    }
    return at;
}

/* Where the parameters start, or NULL. Those of operator() follow the parentheses of its name. */
static const char *find_parameters(const char *plain)
{
    const char *at = last_parentheses(plain);
    if (!at || at == plain)
        return NULL;
    const char *after = strrchr(plain, ')') + 1;
    size_t size = strlen("operator");
    bool is_name = (size_t)(at - plain) >= size && strncmp(at - size, "operator", size) == 0;
    return is_name || after[strspn(after, "&")] ? NULL : at;
}

struct plain_name plain_name_of(const char *text)
{
    text = skip_return_type(text);
    struct plain_name name = {.qualified = plain_text(text)};
    const char *parameters = find_parameters(name.qualified), *written = last_parentheses(text);
    if (parameters && written) {
        name.parameters = xstrdup(parameters);
        name.bare_parameters = bare_parameters(written);
        name.qualified[parameters - name.qualified] = '\0';
    }
    if (strncmp(name.qualified, "::", 2) == 0)
        memmove(name.qualified, name.qualified + 2, strlen(name.qualified) - 1);
    return name;
}

void plain_name_free(struct plain_name *name)
{
    free(name->qualified);
    free(name->parameters);
    free(name->bare_parameters);
}
