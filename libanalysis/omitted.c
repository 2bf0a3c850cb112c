#include "libanalysis/omitted.h"

#include "common/evidence.h"
#include "common/glob.h"

enum omitted_field {
    OMITTED_NAME,
    OMITTED_PID,
    OMITTED_KIND,
    OMITTED_COUNT,
    OMITTED_TOTAL,
    OMITTED_MIN,
    OMITTED_MAX,
    OMITTED_BUCKETS,
    OMITTED_FIELDS
};

static uint64_t number_at(const struct tbus_event *event, enum omitted_field field)
{
    return tbus_event_field(event, field).number.u64;
}

/* No sound number here has more than 35 bits. */
static bool take_leb128(const char **at, const char *end, uint64_t *number)
{
    *number = 0;
    for (int shift = 0; *at < end && shift < 35; shift += 7) {
        uint8_t byte = (uint8_t) * (*at)++;
        *number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

static bool read_durations(struct distribution *durations, const struct tbus_event *event)
{
    struct tbus_field_value buckets = tbus_event_field(event, OMITTED_BUCKETS);
    uint64_t min = number_at(event, OMITTED_MIN), max = number_at(event, OMITTED_MAX);
    if (!buckets.data || min > max || max > INT64_MAX)
        return false;
    *durations = (struct distribution){
        .min = (int64_t)min, .max = (int64_t)max, .sum = number_at(event, OMITTED_TOTAL)};
    const char *at = buckets.data, *end = at + buckets.size;
    bool sound = true;
    for (uint64_t bucket = 0, step, count; sound && at < end;)
        sound = take_leb128(&at, end, &step) && take_leb128(&at, end, &count) &&
                distribution_add_bucket(durations, bucket += step, count);
    if (sound && durations->count > 0 && durations->count == number_at(event, OMITTED_COUNT))
        return true;
    distribution_free(durations);
    return false;
}

bool omitted_sum_read(struct omitted_sum *sum, const struct tbus_event *event,
                      const struct input_filter *filter)
{
    static const char *const types[] = {[SPAN_NESTED] = "span",
                                        [SPAN_BACKDATED] = "",
                                        [SPAN_ASYNC] = "async",
                                        [SPAN_FLOW] = "flow"};
    if (!is_omitted_notice(event->site) || event->site->field_count < OMITTED_FIELDS)
        return false;
    struct tbus_field_value name = tbus_event_field(event, OMITTED_NAME);
    struct tbus_field_value kind = tbus_event_field(event, OMITTED_KIND);
    if (!name.data || name.size > TBUS_MAX_NAME || kind.size == 0)
        return false;
    *(char *)mempcpy(sum->name, name.data, name.size) = '\0';
    sum->type = evidence_find(types, ARRAY_SIZE(types), kind.data, kind.size);
    sum->pid = (uint32_t)number_at(event, OMITTED_PID);

    struct tbus_process process = {.host = event->thread->process->host, .pid = sum->pid};
    return input_filter_passes(filter, &(struct tbus_thread){.process = &process}) &&
           (!filter->names || tbus_filter_allows(filter->names, sum->name)) &&
           read_durations(&sum->durations, event);
}
