/*
 * Reads segments as one timeline: merged, in time order, with no duplicate, in bounded memory.
 *
 * A reader belongs to one thread at a time, and aborts if memory runs out.
 *
 * Later releases may add members at the end of the options and of the structs that the library
 * points to, and values to the enums. Three structs are frozen, as their size is compiled into
 * callers: tbus_host_offset, tbus_field and tbus_field_value.
 */
#ifndef TRACEBUS_READER_H
#define TRACEBUS_READER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <tracebus/event.h>

#ifdef __cplusplus
extern "C" {
#endif

struct tbus_reader;

enum tbus_timebase {
    TBUS_TIME_AUTO = 0, /* MONOTONIC, or REALTIME when the input spans several boots */
    TBUS_TIME_MONOTONIC = 1,
    TBUS_TIME_RAW = 2,
    TBUS_TIME_BOOT = 3,
    TBUS_TIME_REAL = 4
};

struct tbus_host_offset {
    const char *host;
    int64_t nanoseconds; /* added to that host's wall clock */
};

struct tbus_reader_options {
    size_t size; /* sizeof(struct tbus_reader_options) */
    /* Hears of damage and of every failure, in one line that names the file and the remedy. */
    void (*report)(void *context, const char *message);
    void *context;
    const struct tbus_host_offset *offsets;
    size_t offset_count;
    enum tbus_timebase clock;
    uint32_t follow;   /* if not 0, keep looking for new events and segments */
    uint64_t evidence; /* if not 0, also yield what writerd learned from the kernel */
};

/* Valid until the reader is closed. */
struct tbus_process {
    uint64_t id; /* unlike the pid, never reused */
    const char *name;
    const char *host;
    uint32_t pid;
};

/* Valid as long as the event that points to it. */
struct tbus_thread {
    const struct tbus_process *process;
    const char *name;
    uint32_t number; /* within the process, never reused; 0 stands for the process as a whole */
    uint32_t tid;
};

/* Valid until the reader is closed. Equal sites are one object, across processes and segments. */
struct tbus_site_info {
    const char *name;
    const char *file;
    const struct tbus_field *fields; /* without the kind's operands */
    uint32_t field_count;
    uint32_t line;
    bool notice;   /* written by tracebus itself, not by a program */
    bool evidence; /* from the kernel, and yielded only if the options ask for that */
};

enum tbus_loss {
    TBUS_LOSS_FULL = 1,        /* dropped: the ring was full, or a signal interrupted an event */
    TBUS_LOSS_OVERWRITTEN = 2, /* older than the history that a flight recorder held */
    TBUS_LOSS_NO_ROOM = 3,     /* no ring could be had, or it went before any writerd came */
    TBUS_LOSS_CORRUPT = 4,     /* the program wrecked its ring; the count is unknown */
    TBUS_LOSS_MISSING = 5,     /* in a segment or block that is not in the input */
    /* The next two lose context switches or other evidence, and no event of a program. */
    TBUS_LOSS_KERNEL = 6,    /* the kernel dropped them */
    TBUS_LOSS_UNKEPT = 7,    /* they aged out of a flight recorder, or their segment is absent */
    TBUS_LOSS_EVICTED = 8,   /* a dead process's events, freed before any writerd stored them */
    TBUS_LOSS_DISK_FULL = 9, /* writerd left them out, to keep room on the disk */
    TBUS_LOSS_OMITTED = 10   /* left out on purpose, by writerd --keep-slow */
};

#define TBUS_COUNT_UNKNOWN UINT64_MAX

union tbus_number {
    int64_t i64;
    uint64_t u64; /* also BOOL, PTR and FUNCTION */
    double f64;
};

/* Valid until the next call of tbus_reader_next(). */
struct tbus_event {
    int64_t ts; /* the moment of emission, in nanoseconds on the reader's clock */
    const struct tbus_thread *thread;
    const struct tbus_site_info *site; /* for a loss, one with an empty name and no fields */
    enum tbus_kind kind;
    int32_t cpu; /* -1 if unknown */
    union {
        struct {
            int64_t start;
            int64_t duration;
        } span;
        struct {
            union tbus_number value;
            enum tbus_type type;
        } counter;
        struct {
            uint64_t count;
            enum tbus_loss reason;
            int64_t start; /* the events were lost between this time and `ts` */
        } lost;
        uint64_t id; /* async spans, flows and tasks */
        bool preempted;
    } as;
};

struct tbus_field_value {
    const char *name;
    enum tbus_type type;
    bool cut;                 /* the text or bytes did not fit the event */
    union tbus_number number; /* for numeric types */
    const char *data;         /* STR and BYTES: any bytes, with no NUL after them; may be NULL */
    size_t size;
};

/* What has been read so far. */
struct tbus_reader_totals {
    uint64_t segments;
    uint64_t events; /* that programs emitted */
    uint64_t lost;
    uint64_t unknown_losses;
    uint64_t damaged_blocks;
    uint64_t bytes_read;
    uint64_t bytes; /* of all the input */
    int64_t first;  /* the time that the whole input covers */
    int64_t last;
    enum tbus_timebase clock; /* never AUTO */
    uint64_t omitted;         /* left out on purpose, and not counted in `lost` */
};

#pragma GCC visibility push(default)

/* Opens segments, and folders of them at any depth. Returns 0 or -errno. `options` may be NULL. */
int tbus_reader_open(struct tbus_reader **reader, const char *const *paths, size_t path_count,
                     const struct tbus_reader_options *options);

/*
 * Limits reading to from <= ts <= to, and to the losses that overlap that time, which may end after
 * it. Call it before the first event.
 */
void tbus_reader_window(struct tbus_reader *reader, int64_t from, int64_t to);

/* The next event, or NULL at the end. When following, NULL means none yet: call again later. */
const struct tbus_event *tbus_reader_next(struct tbus_reader *reader);

/* Field `index` of an event, below its site's field_count. */
struct tbus_field_value tbus_event_field(const struct tbus_event *event, size_t index);

const struct tbus_reader_totals *tbus_reader_totals(const struct tbus_reader *reader);

void tbus_reader_close(struct tbus_reader *reader);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
