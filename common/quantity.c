#include "common/quantity.h"

#include <string.h>

#include "common/ticks.h"

struct unit {
    const char *spellings; /* lower case, each between spaces */
    uint64_t scale;
};

static const struct unit size_units[] = {
    {"  b byte bytes ", 1},
    {" k kb kib ", UINT64_C(1) << 10},
    {" m mb mib ", UINT64_C(1) << 20},
    {" g gb gib ", UINT64_C(1) << 30},
    {" t tb tib ", UINT64_C(1) << 40},
    {NULL, 0},
};

static const struct unit time_units[] = {
    {" ns nsec ", 1},
    {" us \xc2\xb5s \xce\xbcs usec ", MICROSECOND},
    {" ms msec ", MILLISECOND},
    {" s sec secs second seconds ", SECOND},
    {" m min mins minute minutes ", 60 * SECOND},
    {" h hr hrs hour hours ", 3600 * SECOND},
    {" d dt day days ", 86400 * SECOND},
    {" w week weeks ", 604800 * SECOND},
    {NULL, 0},
};

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static const char *skip_spaces(const char *text)
{
    return text + strspn(text, " \t");
}

static uint64_t take_unit(const char **text, const struct unit *units)
{
    char word[16] = " ";
    size_t size = 1;
    for (; **text && !strchr("0123456789. \t", **text); ++*text) {
        if (size == sizeof word - 2)
            return 0;
        word[size++] = (char)(**text >= 'A' && **text <= 'Z' ? **text + ('a' - 'A') : **text);
    }
    word[size] = ' ';
    while (units->spellings && !strstr(units->spellings, word))
        units++;
    return units->scale;
}

/* Takes a decimal number and its unit off `*text`, and adds them to `*total`. */
static bool take_term(const char **text, const struct unit *units, uint64_t *total)
{
    const char *at = *text;
    uint64_t digits = 0, divisor = 1;
    bool fraction = false, any = false;
    for (; is_digit(*at) || (*at == '.' && !fraction); at++) {
        if (*at == '.') {
            fraction = true;
            continue;
        }
        any = true;
        if (__builtin_mul_overflow(digits, 10, &digits) ||
            __builtin_add_overflow(digits, *at - '0', &digits) ||
            __builtin_mul_overflow(divisor, fraction ? 10 : 1, &divisor))
            return false;
    }
    at = skip_spaces(at);
    uint64_t scale = take_unit(&at, units);
    unsigned __int128 sum = (unsigned __int128)digits * scale / divisor + *total;
    *text = skip_spaces(at);
    *total = (uint64_t)sum;
    return any && scale != 0 && sum <= INT64_MAX;
}

bool tbus_parse_size(const char *text, uint64_t *bytes)
{
    *bytes = 0;
    text = skip_spaces(text);
    return take_term(&text, size_units, bytes) && *text == '\0';
}

bool tbus_parse_duration(const char *text, int64_t *nanoseconds)
{
    uint64_t total = 0;
    *nanoseconds = 0;
    text = skip_spaces(text);
    if (strcmp(text, "0") == 0)
        return true;
    if (*text == 'P') {
        /* ISO 8601. Before the T an M means months, which have no fixed length. */
        if (text[strcspn(text, "TM")] == 'M')
            return false;
        text += text[1] == 'T' ? 2 : 1;
    }
    do {
        if (!take_term(&text, time_units, &total))
            return false;
    } while (*text);
    *nanoseconds = (int64_t)total;
    return true;
}
