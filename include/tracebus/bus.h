/*
 * libbus: emit events onto a trace bus.
 *
 * An event makes no system call, takes no lock, allocates nothing and keeps errno, on any thread
 * and in any signal handler. The exceptions are set-up (a thread's first event, a child's first
 * event after fork) and a full ring in `wait` mode. Before tbus_open() every site is disabled.
 *
 * Define TBUS_DISABLE to compile all of it out, with nothing to link.
 */
#ifndef TRACEBUS_BUS_H
#define TRACEBUS_BUS_H

#include <stddef.h>
#include <stdint.h>
#include <tracebus/event.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TBUS_MAX_FIELDS 32       /* in one event, beside its operands */
#define TBUS_MAX_EVENT_SIZE 4096 /* eight bytes a field, plus text; more text is cut and marked */

/* Fields. Names are string literals; text and bytes are copied. */
#define TBUS_I64(name, value) (name, TBUS_TYPE_I64, TBUS_INTEGER_(TBUS_CAST_(int64_t, value)))
#define TBUS_U64(name, value) (name, TBUS_TYPE_U64, TBUS_INTEGER_(value))
#define TBUS_F64(name, value) (name, TBUS_TYPE_F64, TBUS_FLOAT_(value))
#define TBUS_BOOL(name, value) (name, TBUS_TYPE_BOOL, TBUS_INTEGER_((value) ? 1 : 0))
#define TBUS_PTR(name, pointer) (name, TBUS_TYPE_PTR, tbus_value_(TBUS_POINTER_(pointer), 0))
/* A C string, a char array with or without a NUL, or in C++ a std::string or std::string_view. */
#define TBUS_STR(name, text) (name, TBUS_TYPE_STR, TBUS_TEXT_(text))
#define TBUS_STRN(name, text, size) (name, TBUS_TYPE_STR, TBUS_SIZED_(tbus_str_(text), size))
#define TBUS_BYTES(name, data, size) (name, TBUS_TYPE_BYTES, TBUS_SIZED_(tbus_ptr_(data), size))
/* The value of a W3C traceparent header, which ties a request to its OpenTelemetry trace. */
#define TBUS_TRACEPARENT(text) TBUS_STR("traceparent", text)

/* Events: a literal name, the operands shown, then any fields. A disabled site evaluates none. */
#define TBUS_MARK(/* name, */...) TBUS_EVENT_(TBUS_KIND_MARK, 0, __VA_ARGS__)
#define TBUS_BEGIN(/* name, */...) TBUS_EVENT_(TBUS_KIND_BEGIN, 0, __VA_ARGS__)
#define TBUS_END(/* name, */...) TBUS_EVENT_(TBUS_KIND_END, 0, __VA_ARGS__)
/* A span that ends with the enclosing block. */
#define TBUS_SCOPE(/* name, */...) TBUS_SCOPE_(TBUS_JOIN_(tbus_scope_, __COUNTER__, _), __VA_ARGS__)
/* A span reported after the fact, from two values of tbus_now(). */
#define TBUS_SPAN(name, start, /* end, */...) TBUS_SPAN_(name, start, __VA_ARGS__)
#define TBUS_COUNTER(/* name, value, */...) TBUS_COUNTER_(__VA_ARGS__)
/* Spans that may overlap, and may end on another thread of the process. */
#define TBUS_ASYNC_BEGIN(/* name, id, */...) \
    TBUS_WITH_(TBUS_KIND_ASYNC_BEGIN, TBUS_ID_, __VA_ARGS__)
#define TBUS_ASYNC_END(/* name, id, */...) TBUS_WITH_(TBUS_KIND_ASYNC_END, TBUS_ID_, __VA_ARGS__)
/* One piece of work on its way through threads, processes and hosts. */
#define TBUS_FLOW_BEGIN(/* name, id, */...) TBUS_WITH_(TBUS_KIND_FLOW_BEGIN, TBUS_ID_, __VA_ARGS__)
#define TBUS_FLOW_STEP(/* name, id, */...) TBUS_WITH_(TBUS_KIND_FLOW_STEP, TBUS_ID_, __VA_ARGS__)
#define TBUS_FLOW_END(/* name, id, */...) TBUS_WITH_(TBUS_KIND_FLOW_END, TBUS_ID_, __VA_ARGS__)
/* A mark with the caller's stack, which readers turn into functions, files and lines. */
#define TBUS_STACK(/* name, */...) TBUS_STACK_(__VA_ARGS__)
/* A mark that also asks the flight recorder for a snapshot. */
#define TBUS_TRIGGER(/* name, */...) TBUS_EVENT_(TBUS_KIND_TRIGGER, 0, __VA_ARGS__)

enum tbus_on_full {
    TBUS_ON_FULL_DROP = 1,     /* drop the event and count it */
    TBUS_ON_FULL_WAIT = 2,     /* sleep while a live writerd drains */
    TBUS_ON_FULL_OVERWRITE = 3 /* give up the oldest events, as under `writerd --flight` */
};

enum tbus_clock_source {
    TBUS_CLOCK_AUTO = 1, /* the CPU's counter if the kernel trusts it, else CLOCK_MONOTONIC */
    TBUS_CLOCK_TSC = 2,
    TBUS_CLOCK_MONOTONIC = 3
};

/* A zero member yields to the environment, then to the bus's own setting, then to the default. */
struct tbus_options {
    size_t size;                  /* sizeof(struct tbus_options) */
    const char *bus;              /* TRACEBUS_BUS */
    const char *name;             /* of this process; by default the program's */
    const char *enable;           /* TRACEBUS_ENABLE: globs, such as "db.*,-db.lock.*" */
    size_t ring_size;             /* TRACEBUS_RING_SIZE: bytes for each thread */
    size_t budget;                /* TRACEBUS_BUDGET: bytes for all the rings of this process */
    enum tbus_on_full on_full;    /* TRACEBUS_ON_FULL */
    enum tbus_clock_source clock; /* TRACEBUS_CLOCK */
};

/* A place that emits. The macros define one each; tbus_site_new() makes one at run time. */
struct tbus_site {
    const uint32_t *gate; /* belongs to libbus */
    const char *name;
    const char *file;
    const struct tbus_field *fields; /* operands first */
    uint32_t line;
    uint16_t kind;
    uint16_t field_count;
};

/* A number's bits, or the address and size of text or bytes. */
struct tbus_value {
    uint64_t bits;
    uint64_t size;
};

/* The size of a C string. TBUS_UNTIL_NUL - n is that of one which ends after n bytes at most. */
#define TBUS_UNTIL_NUL UINT64_MAX

#ifndef TBUS_DISABLE
#pragma GCC visibility push(default)

/*
 * Joins the bus and gives the calling thread its ring. Returns 0 or -errno; after a failure the
 * program runs on, untraced. `options` may be NULL. Calls nest, and the first one's options hold,
 * except that a forked child may give its own before its first event. Not for signal handlers.
 */
int tbus_open(const struct tbus_options *options);

/* Undoes one tbus_open(); the last one disables every site. Optional: events need no flush. */
void tbus_close(void);

/*
 * Gives the calling thread its ring now and, unless `name` is NULL, a name. Returns 0 or -errno.
 * Also repairs a thread that left an event through siglongjmp(), so not for signal handlers.
 */
int tbus_thread_open(const char *name);

/* The bus's clock, in ticks, for TBUS_SPAN. */
uint64_t tbus_now(void);

/* How many ticks pass in that many nanoseconds. Call it after tbus_open(). */
uint64_t tbus_ticks(uint64_t nanoseconds);

/* A fresh id, never 0. Each thread counts up from a random 64-bit start. */
uint64_t tbus_flow_id(void);

/*
 * Returns the site for a name known only at run time, or NULL with errno set. `fields` starts with
 * the kind's operands. Everything is copied, and equal arguments return the same site, which lasts
 * as long as the process. This is set-up: it allocates and may make system calls.
 */
struct tbus_site *tbus_site_new(enum tbus_kind kind, const char *name,
                                const struct tbus_field *fields, size_t field_count);

/* Whether the filter lets this site's events through. */
int tbus_enabled(struct tbus_site *site);

/* Emits an event, if enabled, with a value for each field. Returns a token for tbus_scope_end(). */
uint64_t tbus_emit(struct tbus_site *site, const struct tbus_value *values);

/* The same, faster, for a site with at most two fields and no text or bytes. */
uint64_t tbus_emit_pair(struct tbus_site *site, uint64_t first, uint64_t second);

/* What the macros call: tbus_emit(), given a bit for each field that is text or bytes. */
uint64_t tbus_emit_fields_(struct tbus_site *site, const struct tbus_value *values, uint64_t texts);

/*
 * Ends the span whose begin returned `token`, on any thread and in any order, even if the site has
 * been disabled since.
 */
void tbus_scope_end(struct tbus_site *site, uint64_t token);

/*
 * Says that this thread now runs that task, or none if 0. Spans that begin meanwhile belong to the
 * task. Any number will do that no other live task of the process has. This is an event.
 */
void tbus_task_switch(uint64_t task);

/*
 * The value of a TBUS_TYPE_FUNCTION field for this address, whose module must stay loaded during
 * the call. As cheap and as safe as an event. After a fork, ask again.
 */
uint64_t tbus_function_id(const void *code);

/*
 * Names generated code from now until it is named again; NULL takes the name away. Returns 0 or
 * -errno. This is set-up: it allocates and may make system calls.
 */
int tbus_name_code(const void *start, size_t size, const char *name);

/*
 * Has a thread of this process, known by its gettid(), emit its stack as "stack.requested". For
 * that it installs a handler for the signal and sends it. Returns 0 or -errno: -EBUSY if the
 * program handles or ignores that signal itself.
 */
int tbus_request_stack(int tid, int signal_number);

#pragma GCC visibility pop
#endif

#include <tracebus/macros.h>

#ifdef TBUS_DISABLE
/* clang-format off */
TBUS_INLINE_ int tbus_open(const struct tbus_options *options) { (void)options; return 0; }
TBUS_INLINE_ void tbus_close(void) {}
TBUS_INLINE_ int tbus_thread_open(const char *name) { (void)name; return 0; }
TBUS_INLINE_ uint64_t tbus_now(void) { return 0; }
TBUS_INLINE_ uint64_t tbus_ticks(uint64_t nanoseconds) { return nanoseconds; }
TBUS_INLINE_ uint64_t tbus_flow_id(void) { return 1; }
TBUS_INLINE_ struct tbus_site *tbus_site_new(enum tbus_kind kind, const char *name,
                                             const struct tbus_field *fields, size_t field_count)
{ static struct tbus_site off; (void)kind; (void)name; (void)fields; (void)field_count; return &off; }
TBUS_INLINE_ int tbus_enabled(struct tbus_site *site) { (void)site; return 0; }
TBUS_INLINE_ uint64_t tbus_emit(struct tbus_site *site, const struct tbus_value *values)
{ (void)site; (void)values; return 0; }
TBUS_INLINE_ uint64_t tbus_emit_pair(struct tbus_site *site, uint64_t first, uint64_t second)
{ (void)site; (void)first; (void)second; return 0; }
TBUS_INLINE_ void tbus_scope_end(struct tbus_site *site, uint64_t token) { (void)site; (void)token; }
TBUS_INLINE_ void tbus_task_switch(uint64_t task) { (void)task; }
TBUS_INLINE_ uint64_t tbus_function_id(const void *code) { return tbus_ptr_(code); }
TBUS_INLINE_ int tbus_name_code(const void *start, size_t size, const char *name)
{ (void)start; (void)size; (void)name; return 0; }
TBUS_INLINE_ int tbus_request_stack(int tid, int signal_number)
{ (void)tid; (void)signal_number; return 0; }
/* clang-format on */
#endif

#ifdef __cplusplus
}
#endif

#endif
