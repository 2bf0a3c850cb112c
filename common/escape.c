#include "common/escape.h"

#include <locale.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <wchar.h>

enum dialect {
    VISIBLE,
    QUOTED,
    JSON,
    CSV,
    UTF8
};

struct character {
    uint32_t code; /* the byte itself if it is not valid */
    uint32_t size;
    bool valid;
};

static uint32_t announced_size(uint8_t lead)
{
    return lead < 0xc0 ? 1 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
}

static bool is_continuation(char byte)
{
    return (byte & 0xc0) == 0x80;
}

static struct character decode(const char *text, size_t available)
{
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    uint8_t lead = (uint8_t)*text;
    struct character byte = {lead, 1, lead < 0x80};
    uint32_t size = announced_size(lead);
    if (size == 1 || size > available || lead > 0xf4)
        return byte;
    uint32_t code = lead & 0x7fU >> size;
    for (uint32_t i = 1; i < size; i++) {
        if (!is_continuation(text[i]))
            return byte;
        code = code << 6 | (text[i] & 0x3f);
    }
    if (code < least[size] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
        return byte;
    return (struct character){code, size, true};
}

/* C0 and C1 controls, line separators, and what reorders the text round it. */
static bool is_control(uint32_t code)
{
    return code < 0x20 || (code >= 0x7f && code < 0xa0) || code == 0x61c || code == 0x200e ||
           code == 0x200f || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

static char *put_escape(char *at, struct character character, enum dialect dialect)
{
    uint32_t code = dialect == JSON && !character.valid ? 0xfffd : character.code;
    *at++ = '\\';
    if (code == '\n' || code == '\r' || code == '\t') {
        *at++ = (char)(code == '\n' ? 'n' : code == '\r' ? 'r' : 't');
        return at;
    }
    bool one_byte = dialect != JSON && character.size == 1;
    *at++ = one_byte ? 'x' : 'u';
    for (int shift = one_byte ? 4 : 12; shift >= 0; shift -= 4)
        *at++ = "0123456789abcdef"[code >> shift & 15];
    return at;
}

static char *put_character(char *at, const char *text, struct character character,
                           enum dialect dialect)
{
    uint32_t code = character.code;
    if (dialect == CSV && (code == '\n' || code == '\t'))
        return mempcpy(at, text, 1);
    if (dialect == UTF8 && character.valid && code != 0)
        return mempcpy(at, text, character.size);
    if (!character.valid || is_control(code))
        return put_escape(at, character, dialect);
    if (dialect == CSV && code == '"')
        *at++ = '"';
    if ((dialect == QUOTED || dialect == JSON) && (code == '"' || code == '\\'))
        *at++ = '\\';
    return mempcpy(at, text, character.size);
}

/* Whether eight bytes are all printable ASCII, with no quote or backslash. */
static bool is_plain_word(uint64_t word)
{
    const uint64_t ones = UINT64_C(0x0101010101010101);
    uint64_t signs = word | (word + ones) | (word - ones * ' ') | ((word ^ ones * '"') - ones) |
                     ((word ^ ones * '\\') - ones);
    return (signs & ones * 0x80) == 0;
}

static char *put_escaped(char *at, const char *text, size_t size, enum dialect dialect)
{
    size_t done = 0;
    for (uint64_t word; size - done >= sizeof word; done += sizeof word) {
        memcpy(&word, text + done, sizeof word);
        if (!is_plain_word(word))
            break;
        at = mempcpy(at, &word, sizeof word);
    }
    while (done < size) {
        uint8_t byte = (uint8_t)text[done];
        if (byte >= ' ' && byte < 0x7f && byte != '"' && byte != '\\') {
            *at++ = text[done++];
            continue;
        }
        struct character character = decode(text + done, size - done);
        at = put_character(at, text + done, character, dialect);
        done += character.size;
    }
    return at;
}

static char *put_in_quotes(char *at, const char *text, size_t size, enum dialect dialect)
{
    *at++ = '"';
    at = put_escaped(at, text, size, dialect);
    *at++ = '"';
    return at;
}

char *put_visible(char *at, const char *text, size_t size)
{
    return put_escaped(at, text, size, VISIBLE);
}

char *put_utf8(char *at, const char *text, size_t size)
{
    return put_escaped(at, text, size, UTF8);
}

char *put_quoted(char *at, const char *text, size_t size)
{
    return put_in_quotes(at, text, size, QUOTED);
}

char *put_json(char *at, const char *text, size_t size)
{
    return put_in_quotes(at, text, size, JSON);
}

static bool looks_like_formula(const char *text, size_t size)
{
    size_t i = 0;
    while (i < size && (text[i] == ' ' || text[i] == '\n'))
        i++;
    return i < size && text[i] != '\0' && strchr("=+-@\t", text[i]);
}

/* Some spreadsheets also part cells at semicolons and tabs. */
static bool needs_quotes(const char *text, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if (text[i] == ',' || text[i] == '"' || text[i] == ';' || (uint8_t)text[i] < ' ')
            return true;
    return false;
}

char *put_csv(char *at, const char *text, size_t size)
{
    bool quoted = needs_quotes(text, size);
    if (quoted)
        *at++ = '"';
    if (looks_like_formula(text, size))
        *at++ = '\'';
    at = put_escaped(at, text, size, CSV);
    if (quoted)
        *at++ = '"';
    return at;
}

static bool has_controls(const char *text, size_t size)
{
    for (size_t done = 0; done < size;) {
        struct character character = decode(text + done, size - done);
        if (!character.valid || is_control(character.code))
            return true;
        done += character.size;
    }
    return false;
}

static bool is_bare(char byte)
{
    return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') ||
           (byte >= '+' && byte <= ':') || byte == '_' || byte == '=';
}

char *put_shell_word(char *at, const char *text, size_t size)
{
    size_t bare = 0;
    while (bare < size && is_bare(text[bare]))
        bare++;
    if (size > 0 && bare == size && text[0] != '=')
        return mempcpy(at, text, size);

    bool by_bytes = has_controls(text, size);
    at = stpcpy(at, by_bytes ? "$'" : "'");
    for (size_t i = 0; i < size; i++) {
        if (by_bytes && !is_bare(text[i]))
            at += snprintf(at, sizeof "\\377", "\\%03o", (uint8_t)text[i]);
        else if (text[i] == '\'')
            at = stpcpy(at, "'\\''");
        else
            *at++ = text[i];
    }
    *at++ = '\'';
    return at;
}

size_t whole_characters(const char *text, size_t size)
{
    for (size_t tail = 1; tail <= 3 && tail <= size; tail++)
        if (!is_continuation(text[size - tail]))
            return announced_size((uint8_t)text[size - tail]) > tail ? size - tail : size;
    return size;
}

/* The program stays in the C locale, in which wcwidth() knows only ASCII. */
static size_t wide_columns(uint32_t code)
{
    static locale_t utf8;
    if (!utf8)
        utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
    locale_t previous = uselocale(utf8);
    int columns = wcwidth((wchar_t)code);
    uselocale(previous);
    return columns < 0 ? 1 : (size_t)columns;
}

size_t text_columns(const char *text, size_t size)
{
    size_t columns = 0;
    for (size_t done = 0; done < size;) {
        struct character character = decode(text + done, size - done);
        columns += character.size == 1 ? 1 : wide_columns(character.code);
        done += character.size;
    }
    return columns;
}
