/*
 * The traits of each event kind, and how an event is laid out as words, which is the same in a ring
 * and in a segment. Ask tbus_kind_traits() about a kind: the kinds' numbers have no order.
 */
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

/* The leading fields that every site of a kind has. */
enum tbus_operands {
    TBUS_OPERANDS_NONE,
    TBUS_OPERANDS_PERIOD,    /* two: start and end */
    TBUS_OPERANDS_VALUE,     /* a counter's */
    TBUS_OPERANDS_ID,        /* of an async span, flow or task */
    TBUS_OPERANDS_FRAMES,    /* a stack's code ids */
    TBUS_OPERANDS_PREEMPTED, /* whether the thread was still runnable */
};

/* What an event tells of. */
enum tbus_family {
    TBUS_FAMILY_NONE, /* the number is that of no kind */
    TBUS_FAMILY_MARK,
    TBUS_FAMILY_STACK,
    TBUS_FAMILY_COUNTER,
    TBUS_FAMILY_NESTED,
    TBUS_FAMILY_BACKDATED,
    TBUS_FAMILY_ASYNC,
    TBUS_FAMILY_FLOW,
    TBUS_FAMILY_TASK,
    TBUS_FAMILY_SWITCH,
    TBUS_FAMILY_LOSS,
};

/* An event's place in its span or flow. */
enum tbus_edge {
    TBUS_EDGE_NONE,
    TBUS_EDGE_BEGIN,
    TBUS_EDGE_STEP,
    TBUS_EDGE_END,
};

struct tbus_kind_traits {
    const char *name; /* as commands print it */
    enum tbus_family family;
    enum tbus_edge edge;
    enum tbus_operands operands;
    bool from_program;      /* a program may emit it */
    bool named_by_function; /* a first field of type FUNCTION names the event */
};

/* Takes any number. One that is no kind has a NULL name and TBUS_FAMILY_NONE. */
static inline const struct tbus_kind_traits *tbus_kind_traits(enum tbus_kind kind)
{
    /* clang-format off */
    static const struct tbus_kind_traits table[] = {
        [TBUS_KIND_MARK]        = {"mark",        TBUS_FAMILY_MARK,      TBUS_EDGE_NONE,  TBUS_OPERANDS_NONE,   .from_program = true},
        [TBUS_KIND_TRIGGER]     = {"mark",        TBUS_FAMILY_MARK,      TBUS_EDGE_NONE,  TBUS_OPERANDS_NONE,   .from_program = true},
        [TBUS_KIND_STACK]       = {"stack",       TBUS_FAMILY_STACK,     TBUS_EDGE_NONE,  TBUS_OPERANDS_FRAMES, .from_program = true},
        [TBUS_KIND_COUNTER]     = {"counter",     TBUS_FAMILY_COUNTER,   TBUS_EDGE_NONE,  TBUS_OPERANDS_VALUE,  .from_program = true},
        [TBUS_KIND_BEGIN]       = {"begin",       TBUS_FAMILY_NESTED,    TBUS_EDGE_BEGIN, TBUS_OPERANDS_NONE,   .from_program = true, .named_by_function = true},
        [TBUS_KIND_END]         = {"end",         TBUS_FAMILY_NESTED,    TBUS_EDGE_END,   TBUS_OPERANDS_NONE,   .from_program = true, .named_by_function = true},
        [TBUS_KIND_SPAN]        = {"span",        TBUS_FAMILY_BACKDATED, TBUS_EDGE_NONE,  TBUS_OPERANDS_PERIOD, .from_program = true, .named_by_function = true},
        [TBUS_KIND_ASYNC_BEGIN] = {"async_begin", TBUS_FAMILY_ASYNC,     TBUS_EDGE_BEGIN, TBUS_OPERANDS_ID,     .from_program = true},
        [TBUS_KIND_ASYNC_END]   = {"async_end",   TBUS_FAMILY_ASYNC,     TBUS_EDGE_END,   TBUS_OPERANDS_ID,     .from_program = true},
        [TBUS_KIND_FLOW_BEGIN]  = {"flow_begin",  TBUS_FAMILY_FLOW,      TBUS_EDGE_BEGIN, TBUS_OPERANDS_ID,     .from_program = true},
        [TBUS_KIND_FLOW_STEP]   = {"flow_step",   TBUS_FAMILY_FLOW,      TBUS_EDGE_STEP,  TBUS_OPERANDS_ID,     .from_program = true},
        [TBUS_KIND_FLOW_END]    = {"flow_end",    TBUS_FAMILY_FLOW,      TBUS_EDGE_END,   TBUS_OPERANDS_ID,     .from_program = true},
        [TBUS_KIND_TASK]        = {"task",        TBUS_FAMILY_TASK,      TBUS_EDGE_NONE,  TBUS_OPERANDS_ID,     .from_program = true},
        [TBUS_KIND_SWITCH_IN]   = {"switch_in",   TBUS_FAMILY_SWITCH,    TBUS_EDGE_NONE,  TBUS_OPERANDS_NONE},
        [TBUS_KIND_SWITCH_OUT]  = {"switch_out",  TBUS_FAMILY_SWITCH,    TBUS_EDGE_NONE,  TBUS_OPERANDS_PREEMPTED},
        [TBUS_KIND_LOST]        = {"lost",        TBUS_FAMILY_LOSS,      TBUS_EDGE_NONE,  TBUS_OPERANDS_NONE},
    };
    /* clang-format on */
    return &table[(unsigned)kind < sizeof table / sizeof *table ? kind : 0];
}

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
#define TBUS_SHAPE_CLOSE (1U << 30) /* the end of the scope that the site begins */
#define TBUS_SHAPE_STRAY (1U << 31) /* with CLOSE: it is not the thread's innermost open scope */

/* A stray end has one word: this many low bits of its begin's ticks. Older ones have no word. */
#define TBUS_STAMP_BITS 40
#define TBUS_STAMP_MASK ((UINT64_C(1) << TBUS_STAMP_BITS) - 1)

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
    enum tbus_operands operands = tbus_kind_traits(kind)->operands;
    return operands == TBUS_OPERANDS_PERIOD ? 2 : operands != TBUS_OPERANDS_NONE;
}

static inline bool tbus_operand_suits(enum tbus_operands operands, enum tbus_type type)
{
    switch (operands) {
    case TBUS_OPERANDS_PERIOD:
    case TBUS_OPERANDS_VALUE:
    case TBUS_OPERANDS_ID:
        return type == TBUS_TYPE_I64 || type == TBUS_TYPE_U64 || type == TBUS_TYPE_F64;
    case TBUS_OPERANDS_FRAMES:
        return type == TBUS_TYPE_BYTES;
    case TBUS_OPERANDS_PREEMPTED:
        return type == TBUS_TYPE_BOOL;
    case TBUS_OPERANDS_NONE:
        break;
    }
    return false;
}

/* Whether a site may have this kind, and these fields: of known types, and its operands first. */
static inline bool tbus_fields_suit(enum tbus_kind kind, const struct tbus_field *fields,
                                    uint32_t count)
{
    const struct tbus_kind_traits *traits = tbus_kind_traits(kind);
    uint32_t operands = tbus_operand_count(kind);
    if (traits->family == TBUS_FAMILY_NONE || traits->family == TBUS_FAMILY_LOSS ||
        count < operands || count > TBUS_MAX_WORDS - 2 + operands)
        return false;
    for (uint32_t i = 0; i < count; i++) {
        enum tbus_type type = fields[i].type;
        if (!fields[i].name || type < TBUS_TYPE_I64 || type > TBUS_TYPE_FUNCTION)
            return false;
        if (i < operands && !tbus_operand_suits(traits->operands, type))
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
