/* How an event is laid out as words, the same in a ring and in a segment. */
#ifndef COMMON_KINDS_H
#define COMMON_KINDS_H

#include <stdbool.h>
#include <stdint.h>
#include <tracebus/event.h>

enum {
    TBUS_MAX_WORDS = 34,       /* the fields and up to two operands */
    TBUS_MAX_BLOB = 32 << 10,  /* what the format allows; libbus keeps well below it */
    TBUS_MAX_NAME = 255,       /* of an event, a field or a source file */
    TBUS_THREAD_NAME_SIZE = 48 /* with its NUL */
};

/*
 * An event has one word for each field. Text and bytes follow in a blob, and their word holds
 * size << 2 | flags. A span's operands are stored as ticks before the event, and ticks of duration.
 */
enum {
    TBUS_TEXT_CUT = 1 << 0,
    TBUS_TEXT_NULL = 1 << 1,
    TBUS_TEXT_SIZE_SHIFT = 2,
};

/* A shape is 32 bits that say whose event follows, and enough to pack it without its site. */
#define TBUS_SHAPE_SITE_MASK 0x003fffffU
#define TBUS_SHAPE_WORDS_SHIFT 22
#define TBUS_SHAPE_WORDS_MASK 0x3fU
#define TBUS_SHAPE_BLOB (1U << 28)
#define TBUS_SHAPE_KEYED (1U << 29) /* the first word is one of few values: a function */
#define TBUS_SHAPE_CLOSE                                                                          \
    (1U << 30)                      /* the end of the scope that the site begins; it has no words \
                                     */
#define TBUS_SHAPE_STRAY (1U << 31) /* with CLOSE: the scope began on another thread */

static inline uint32_t tbus_shape_words(uint32_t shape)
{
    return (shape >> TBUS_SHAPE_WORDS_SHIFT) & TBUS_SHAPE_WORDS_MASK;
}

/* What an event adds to the depth of its thread's open spans. `kind` is its site's. */
static inline int32_t tbus_depth_step(uint32_t shape, enum tbus_kind kind)
{
    if (shape & TBUS_SHAPE_CLOSE)
        return shape & TBUS_SHAPE_STRAY ? 0 : -1;
    return (kind == TBUS_KIND_BEGIN) - (kind == TBUS_KIND_END);
}

static inline bool tbus_type_is_text(enum tbus_type type)
{
    return type == TBUS_TYPE_STR || type == TBUS_TYPE_BYTES;
}

static inline uint32_t tbus_operand_count(enum tbus_kind kind)
{
    if (kind == TBUS_KIND_SPAN)
        return 2;
    return (kind >= TBUS_KIND_COUNTER && kind <= TBUS_KIND_STACK) || kind == TBUS_KIND_SWITCH_OUT;
}

/* Whether these fields are all of known types, and start with the operands of that kind. */
static inline bool tbus_fields_suit(enum tbus_kind kind, const struct tbus_field *fields,
                                    uint32_t count)
{
    uint32_t operands = tbus_operand_count(kind);
    if (kind < TBUS_KIND_MARK || kind >= TBUS_KIND_LOST || count < operands ||
        count > TBUS_MAX_WORDS - 2 + operands)
        return false;
    for (uint32_t i = 0; i < count; i++) {
        enum tbus_type type = fields[i].type;
        if (!fields[i].name || type < TBUS_TYPE_I64 || type > TBUS_TYPE_FUNCTION)
            return false;
        if (i < operands && (kind == TBUS_KIND_STACK        ? type != TBUS_TYPE_BYTES
                             : kind == TBUS_KIND_SWITCH_OUT ? type != TBUS_TYPE_BOOL
                                                            : type > TBUS_TYPE_F64))
            return false;
    }
    return true;
}

static inline uint32_t tbus_shape_of(uint32_t site, const struct tbus_field *fields, uint32_t count)
{
    uint32_t shape = site | count << TBUS_SHAPE_WORDS_SHIFT;
    for (uint32_t i = 0; i < count; i++)
        if (tbus_type_is_text(fields[i].type))
            shape |= TBUS_SHAPE_BLOB;
    if (count > 0 && fields[0].type == TBUS_TYPE_FUNCTION)
        shape |= TBUS_SHAPE_KEYED;
    return shape;
}

#endif
