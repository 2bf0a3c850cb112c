/* The vocabulary that producers and readers share. The numbers are stored in segments. */
#ifndef TRACEBUS_EVENT_H
#define TRACEBUS_EVENT_H

/* A kind's operands, where it has any, are its site's leading fields. */
enum tbus_kind {
    TBUS_KIND_MARK = 1,
    TBUS_KIND_BEGIN = 2,
    TBUS_KIND_END = 3,
    TBUS_KIND_SPAN = 4,        /* operands: start and end, U64 values of tbus_now() */
    TBUS_KIND_COUNTER = 5,     /* operand: the value, I64, U64 or F64 */
    TBUS_KIND_ASYNC_BEGIN = 6, /* this and the next four: one operand, a U64 id */
    TBUS_KIND_ASYNC_END = 7,
    TBUS_KIND_FLOW_BEGIN = 8,
    TBUS_KIND_FLOW_STEP = 9,
    TBUS_KIND_FLOW_END = 10,
    TBUS_KIND_STACK = 11,   /* operand: the frames, BYTES, which libbus fills in */
    TBUS_KIND_TRIGGER = 12, /* readers see a mark */
    /* Programs cannot emit the next three. */
    TBUS_KIND_SWITCH_IN = 13,
    TBUS_KIND_SWITCH_OUT = 14, /* operand: whether the thread was preempted, BOOL */
    TBUS_KIND_LOST = 15,
    TBUS_KIND_TASK = 16 /* from tbus_task_switch(); operand: the task's U64 id, or 0 for none */
};

enum tbus_type {
    TBUS_TYPE_I64 = 1,
    TBUS_TYPE_U64 = 2,
    TBUS_TYPE_F64 = 3,
    TBUS_TYPE_BOOL = 4,
    TBUS_TYPE_PTR = 5,
    TBUS_TYPE_STR = 6,
    TBUS_TYPE_BYTES = 7,
    /* From tbus_function_id(). As the first field of a begin, end or span, it names the event. */
    TBUS_TYPE_FUNCTION = 8
};

struct tbus_field {
    const char *name;
    enum tbus_type type;
};

#endif
