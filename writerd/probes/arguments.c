/*
 * The kernel fetches every argument as 64 bits, and it is narrowed here, so that one layout serves
 * all the points of a probe. A string is fetched as its pointer and an array of fixed size: the
 * kernel's own string type drops a long text altogether. Only the bytes before the NUL are kept.
 */
#include "writerd/probes/arguments.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* What every hit starts with. The last three are constants of its point. */
struct hit_head {
    uint64_t base, return_address;
    uint32_t flags;
    int32_t offset; /* of the return address from `base` */
    uint8_t condition, is_stepped;
} __attribute__((packed));

struct fetch_text {
    char text[48]; /* empty if the kernel cannot fetch it */
};

/* The kernel's name for the 64-bit register that holds "eax", "r9d" or "sil" in its low bits. */
static const char *whole_register(const char *name, size_t size)
{
    static const char *const registers[][4] = {
        {"ax", "rax", "eax", "al"},      {"bx", "rbx", "ebx", "bl"},
        {"cx", "rcx", "ecx", "cl"},      {"dx", "rdx", "edx", "dl"},
        {"si", "rsi", "esi", "sil"},     {"di", "rdi", "edi", "dil"},
        {"bp", "rbp", "ebp", "bpl"},     {"sp", "rsp", "esp", "spl"},
        {"r8", "r8d", "r8w", "r8b"},     {"r9", "r9d", "r9w", "r9b"},
        {"r10", "r10d", "r10w", "r10b"}, {"r11", "r11d", "r11w", "r11b"},
        {"r12", "r12d", "r12w", "r12b"}, {"r13", "r13d", "r13w", "r13b"},
        {"r14", "r14d", "r14w", "r14b"}, {"r15", "r15d", "r15w", "r15b"}};
    for (size_t i = 0; i < ARRAY_SIZE(registers); i++)
        for (size_t j = 0; j < ARRAY_SIZE(registers[i]); j++)
            if (strlen(registers[i][j]) == size && memcmp(registers[i][j], name, size) == 0)
                return registers[i][0];
    return NULL;
}

/* For "counter", "8+counter" or "counter+8". The kernel counts from the probe's own file offset. */
static struct fetch_text fetch_global(const struct probe_point *point, char *text)
{
    struct fetch_text fetch = {0};
    char *name;
    int64_t offset = strtoll(text, &name, 0);
    name += *name == '+';
    char *sign = name + strcspn(name, "+-");
    offset += strtoll(sign, NULL, 0);
    *sign = '\0';
    const struct elf_symbol *symbol = elf_file_symbol(point->file, name);
    if (symbol && symbol->address)
        snprintf(fetch.text, sizeof fetch.text, "@+%" PRId64,
                 (int64_t)(symbol->address - point->address +
                           elf_file_offset(point->file, point->address)) +
                     offset);
    return fetch;
}

/* Translates an assembler's operand: "%eax", "$5", "-8(%rbp)" or "counter(%rip)". */
static struct fetch_text fetch_operand(const struct probe_point *point, char *operand)
{
    struct fetch_text fetch = {0};
    char *rest, *base = strstr(operand, "(%");
    long long number = strtoll(operand + (*operand == '$'), &rest, 0);
    const char *name = *operand == '%' ? whole_register(operand + 1, strlen(operand + 1)) : NULL;
    if (name) {
        snprintf(fetch.text, sizeof fetch.text, "%%%s", name);
    } else if (*operand == '$' && !*rest) {
        snprintf(fetch.text, sizeof fetch.text, "\\%lld", number);
    } else if (base && strcmp(base, "(%rip)") == 0) {
        *base = '\0';
        fetch = fetch_global(point, operand);
    } else if (base && base == rest && (name = whole_register(base + 2, strcspn(base + 2, ")")))) {
        snprintf(fetch.text, sizeof fetch.text, "%+lld(%%%s)", number, name);
    }
    return fetch;
}

/*
 * A note describes each argument as SIZE@OPERAND. A negative size is signed, and "8f" is a double.
 */
static struct fetch_text fetch_usdt(const struct probe_point *point, unsigned number,
                                    enum tbus_type *type, unsigned *size)
{
    const char *at = point->usdt->arguments;
    for (unsigned i = 0; i < number; i++) {
        at += strcspn(at, " ");
        at += strspn(at, " ");
    }
    char *rest, *word = xasprintf("%.*s", (int)strcspn(at, " "), at);
    long signed_size = strtol(word, &rest, 10);
    *size = (unsigned)labs(signed_size);
    *type = signed_size < 0 ? TBUS_TYPE_I64 : TBUS_TYPE_U64;
    if (*rest == 'f') {
        *type = TBUS_TYPE_F64;
        rest++;
    }
    bool is_known = *rest == '@' && *size >= (*type == TBUS_TYPE_F64 ? 4 : 1) && *size <= 8;
    struct fetch_text fetch = is_known ? fetch_operand(point, rest + 1) : (struct fetch_text){0};
    free(word);
    return fetch;
}

static struct fetch_text fetch_argument(const struct probe_point *point, unsigned number,
                                        enum tbus_type *type, unsigned *size)
{
    static const struct fetch_text registers[SPEC_FUNCTION_ARGUMENTS] = {{"%di"}, {"%si"}, {"%dx"},
                                                                         {"%cx"}, {"%r8"}, {"%r9"}};
    if (point->usdt)
        return fetch_usdt(point, number, type, size);
    *type = TBUS_TYPE_I64;
    *size = 8;
    return probe_side(point->role) == SIDE_END ? (struct fetch_text){"%ax"} : registers[number];
}

static void apply_type(enum argument_type asked, enum tbus_type *type, unsigned *size)
{
    static const enum tbus_type types[] = {
        [ARGUMENT_STR] = TBUS_TYPE_STR,   [ARGUMENT_INT] = TBUS_TYPE_I64,
        [ARGUMENT_UINT] = TBUS_TYPE_U64,  [ARGUMENT_LONG] = TBUS_TYPE_I64,
        [ARGUMENT_ULONG] = TBUS_TYPE_U64, [ARGUMENT_PTR] = TBUS_TYPE_PTR};
    if (asked != ARGUMENT_DEFAULT)
        *type = types[asked];
    if ((asked == ARGUMENT_INT || asked == ARGUMENT_UINT) && *size > 4)
        *size = 4;
}

int arguments_choose(struct probe_arguments *chosen, const struct span_spec *spec,
                     enum span_side side, const struct probe_points *points)
{
    static const char *const names[SIDE_COUNT][SPEC_MAX_FIELDS] = {
        {"arg0", "arg1", "arg2", "arg3", "arg4", "arg5", "arg6", "arg7", "arg8", "arg9", "arg10",
         "arg11"},
        {"end0", "end1", "end2", "end3", "end4", "end5", "end6", "end7", "end8", "end9", "end10",
         "end11"}};
    chosen->count = 0;
    for (unsigned number = 0; number < SPEC_MAX_FIELDS; number++) {
        const struct field_request *request = &spec->fields[side][number];
        enum tbus_type type = TBUS_TYPE_I64;
        unsigned size = 8;
        bool is_taken = request->name || (!spec->function && !spec->has_fields);
        for (size_t i = 0; i < points->list.count && is_taken; i++)
            if (probe_side(points->list.items[i].role) == side)
                is_taken = *fetch_argument(&points->list.items[i], number, &type, &size).text;
        if (!is_taken && request->name)
            return (int)number;
        if (!is_taken)
            continue;
        apply_type(request->type, &type, &size);
        chosen->arguments[chosen->count] = (struct probe_argument){.number = number, .size = size};
        chosen->fields[chosen->count++] = (struct tbus_field){
            .name = request->name ? request->name : names[side][number], .type = type};
    }
    return -1;
}

char *arguments_fetch_text(const struct probe_arguments *chosen, const struct probe_point *point)
{
    const char *base = point->slot.from_frame_pointer ? "%bp" : "%sp";
    char *text = xasprintf("base=%s:x64 to=%+d(%s):x64 eflags=%%flags:x32 offset=\\%d:s32 "
                           "condition=\\%u:u8 stepped=\\%d:u8",
                           base, point->slot.offset, base, point->slot.offset, point->condition,
                           point->is_stepped);
    for (uint32_t i = 0; i < chosen->count && text; i++) {
        struct fetch_text fetch = fetch_argument(point, chosen->arguments[i].number,
                                                 &(enum tbus_type){0}, &(unsigned){0});
        char *longer = NULL;
        if (*fetch.text && chosen->fields[i].type == TBUS_TYPE_STR)
            longer = xasprintf("%s v%u=%s:x64 s%u=+0(%s):x64[%d]", text, i, fetch.text, i,
                               fetch.text, PROBE_STRING_SIZE / 8);
        else if (*fetch.text)
            longer = xasprintf("%s v%u=%s:x64", text, i, fetch.text);
        free(text);
        text = longer;
    }
    return text;
}

static uint64_t narrow(uint64_t word, enum tbus_type type, unsigned size)
{
    unsigned unused = 64 - 8 * size;
    if (type == TBUS_TYPE_I64)
        return (uint64_t)((int64_t)(word << unused) >> unused);
    if (type != TBUS_TYPE_F64 || size == sizeof(double))
        return word << unused >> unused;
    float single;
    memcpy(&single, &word, sizeof single);
    memcpy(&word, &(double){single}, sizeof word);
    return word;
}

/* Returns the field's word. */
static uint64_t add_string(struct probe_values *values, uint64_t pointer, const char *bytes)
{
    if (!pointer)
        return TBUS_TEXT_NULL;
    size_t size = strnlen(bytes, PROBE_STRING_SIZE);
    memcpy(values->blob + values->blob_size, bytes, size);
    values->blob_size += (uint32_t)size;
    return size << TBUS_TEXT_SIZE_SHIFT | (size == PROBE_STRING_SIZE ? TBUS_TEXT_CUT : 0);
}

bool arguments_read(const struct probe_arguments *chosen, const uint8_t *raw, size_t size,
                    struct probe_values *values)
{
    struct hit_head head;
    size_t at = sizeof head;
    if (size < at)
        return false;
    memcpy(&head, raw, sizeof head);
    values->stack_pointer = head.base + (uint64_t)(int64_t)head.offset;
    values->return_address = head.return_address;
    values->is_stepped = head.is_stepped;
    values->meets_condition = condition_holds(head.condition, head.flags);
    values->blob_size = 0;
    for (uint32_t i = 0; i < chosen->count; i++) {
        enum tbus_type type = chosen->fields[i].type;
        uint64_t word;
        size_t length = sizeof word + (type == TBUS_TYPE_STR ? PROBE_STRING_SIZE : 0);
        if (size - at < length)
            return false;
        memcpy(&word, raw + at, sizeof word);
        values->words[i] = type == TBUS_TYPE_STR
                               ? add_string(values, word, (const char *)raw + at + sizeof word)
                               : narrow(word, type, chosen->arguments[i].size);
        at += length;
    }
    return true;
}
