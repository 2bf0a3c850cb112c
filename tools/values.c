#include "tools/values.h"

#include "libanalysis/spans.h"

#include <math.h>

#include "common/alloc.h"

static const struct loss_words {
    const char *name, *description;
} losses[] = {
    {"unknown", "for an unknown reason"},
    [TBUS_LOSS_FULL] = {"full", "the ring was full or busy"},
    [TBUS_LOSS_OVERWRITTEN] = {"overwritten", "older than the flight recorder's history"},
    [TBUS_LOSS_NO_ROOM] = {"no_room", "there was no ring to hold them"},
    [TBUS_LOSS_CORRUPT] = {"corrupt", "its ring was overwritten or removed"},
    [TBUS_LOSS_MISSING] = {"missing", "in a segment or block that is not in the input"},
    [TBUS_LOSS_KERNEL] = {"kernel", "context switches that the kernel dropped"},
    [TBUS_LOSS_UNKEPT] = {"unkept",
                          "context switches that are older than the history, or not in the input"},
    [TBUS_LOSS_DISK_FULL] = {"disk_full", "writerd left the rest of the disk free"},
    [TBUS_LOSS_OMITTED] = {"omitted", "left out on purpose by --keep-slow"},
    [TBUS_LOSS_EVICTED] = {"evicted",
                           "its process died, and its memory was freed before writerd stored them"},
};

const char *kind_name(enum tbus_kind kind)
{
    return tbus_kind_traits(kind)->name;
}

const char *flaw_name(unsigned flaws)
{
    if (flaws & SPAN_NO_BEGIN)
        return flaws & SPAN_NO_END ? "no begin, no end" : "no begin";
    if (flaws & SPAN_NO_END)
        return "no end";
    return flaws & SPAN_DOUBTFUL ? "may be halves of two spans" : "cut by the window";
}

const char *loss_name(enum tbus_loss reason)
{
    return losses[(unsigned)reason < ARRAY_SIZE(losses) ? reason : 0].name;
}

const char *loss_description(enum tbus_loss reason)
{
    return losses[(unsigned)reason < ARRAY_SIZE(losses) ? reason : 0].description;
}

static char *put_bytes(char *at, const char *data, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        *at++ = "0123456789abcdef"[(uint8_t)data[i] >> 4];
        *at++ = "0123456789abcdef"[data[i] & 15];
    }
    return at;
}

static size_t shown_size(const struct tbus_field_value *text)
{
    return text->cut ? whole_characters(text->data, text->size) : text->size;
}

char *put_text_value(char *at, const struct tbus_field_value *value)
{
    switch (value->type) {
    case TBUS_TYPE_I64:
        return put_i64(at, value->number.i64);
    case TBUS_TYPE_U64:
        return put_u64(at, value->number.u64);
    case TBUS_TYPE_F64:
        return put_f64(at, value->number.f64);
    case TBUS_TYPE_BOOL:
        return value->number.u64 ? put_text(at, "true") : put_text(at, "false");
    case TBUS_TYPE_PTR:
    case TBUS_TYPE_FUNCTION:
        return put_hex(put_text(at, "0x"), value->number.u64);
    case TBUS_TYPE_STR:
    case TBUS_TYPE_BYTES:
        break;
    }
    if (!value->data)
        return put_text(at, "null");
    if (value->type == TBUS_TYPE_STR)
        at = put_quoted(at, value->data, shown_size(value));
    else
        at = put_bytes(at, value->data, value->size);
    return value->cut ? put_text(at, CUT_MARK) : at;
}

char *put_bare_value(char *at, const struct tbus_field_value *value)
{
    if (value->type != TBUS_TYPE_STR || !value->data)
        return put_text_value(at, value);
    at = put_utf8(at, value->data, shown_size(value));
    return value->cut ? put_text(at, CUT_MARK) : at;
}

char *put_json_value(char *at, const struct tbus_field_value *value)
{
    switch (value->type) {
    case TBUS_TYPE_I64:
    case TBUS_TYPE_U64:
    case TBUS_TYPE_BOOL:
        return put_text_value(at, value);
    case TBUS_TYPE_F64:
        return put_json_f64(at, value->number.f64);
    case TBUS_TYPE_PTR:
    case TBUS_TYPE_FUNCTION:
        break;
    case TBUS_TYPE_STR:
    case TBUS_TYPE_BYTES:
        if (!value->data)
            return put_text(at, "null");
    }
    if (value->type != TBUS_TYPE_STR)
        return put_text(put_text_value(put_text(at, "\""), value), "\"");
    at = put_json(at, value->data, shown_size(value));
    return value->cut ? put_text(at - 1, CUT_MARK "\"") : at;
}

char *put_json_f64(char *at, double value)
{
    if (isfinite(value))
        return put_f64(at, value);
    return put_text(put_f64(put_text(at, "\""), value), "\"");
}

char *double_quotes(char *start, char *end)
{
    size_t quotes = 0;
    for (const char *at = start; at < end; at++)
        quotes += *at == '"';
    char *new_end = end + quotes;
    for (char *to = new_end; to > end;) {
        *--to = *--end;
        if (*end == '"')
            *--to = '"';
    }
    return new_end;
}

char *put_id_key(char *at, uint64_t id)
{
    *at++ = 'x';
    for (int shift = 60; shift >= 0; shift -= 4)
        *at++ = "0123456789abcdef"[id >> shift & 15];
    return at;
}

char *put_json_id(char *at, uint64_t id)
{
    at = put_u64(put_text(at, ",\"id\":"), id);
    if (!(id >> 53))
        return at;
    /* Readers that turn numbers into doubles would confuse it with its neighbours. */
    at = put_u64(put_text(at, ",\"id_text\":\""), id);
    return put_text(put_id_key(put_text(at, "\",\"id_key\":\""), id), "\"");
}

char *put_process_id(char *at, const struct tbus_process *process)
{
    return put_hex(at, process->id);
}

char *put_thread_id(char *at, const struct tbus_thread *thread)
{
    return put_u64(put_text(put_process_id(at, thread->process), "."), thread->number);
}

struct number_text process_id_text(const struct tbus_process *process)
{
    struct number_text result;
    *put_process_id(result.text, process) = '\0';
    return result;
}

struct number_text thread_id_text(const struct tbus_thread *thread)
{
    struct number_text result;
    *put_thread_id(result.text, thread) = '\0';
    return result;
}

char *put_time(char *at, int64_t ts, enum tbus_timebase clock)
{
    return clock == TBUS_TIME_REAL ? put_utc(at, ts) : put_seconds(at, ts);
}

struct number_text time_text(int64_t ts, enum tbus_timebase clock)
{
    struct number_text result;
    *put_time(result.text, ts, clock) = '\0';
    return result;
}

char *spell_value(const struct tbus_field_value *value,
                  char *(*put)(char *at, const struct tbus_field_value *value))
{
    char *text = xcalloc(value_room(value) + 1, 1);
    *put(text, value) = '\0';
    return xrealloc(text, strlen(text) + 1, 1);
}
