#include "writerd/settings.h"

#include <string.h>

#include "common/message.h"
#include "common/quantity.h"

enum {
    DEFAULT_SEGMENT_SIZE = 64 << 20,
    MIN_SEGMENT_SIZE = 4 << 10,
    MAX_THREADS = 64,
    DEFAULT_SAMPLE_RATE = 1000,
    MAX_SAMPLE_RATE = 10000,
};

#define AT(member) offsetof(struct settings, member)

/* Zero stands for "not given", and as a value it would mean something else to everyone. */
static void refuse_zero(const struct option_spec *spec, const char *text, const void *target)
{
    if (*(const uint64_t *)target == 0)
        option_refuse(spec, text, "give more than zero, or leave the option out");
}

static void some_size(const struct option_spec *spec, const char *text, void *target)
{
    option_size(spec, text, target);
    refuse_zero(spec, text, target);
}

static void some_time(const struct option_spec *spec, const char *text, void *target)
{
    option_duration(spec, text, target);
    refuse_zero(spec, text, target);
}

static void some_count(const struct option_spec *spec, const char *text, void *target)
{
    option_count(spec, text, target);
    refuse_zero(spec, text, target);
}

static void some_command(const struct option_spec *spec, const char *text, void *target)
{
    if (!text[strspn(text, " \t\n")])
        option_refuse(spec, text, "give a command, such as 'cp \"$1\" /archive'");
    option_text(spec, text, target);
}

static void keep_free(const struct option_spec *spec, const char *text, void *target)
{
    struct settings *settings = target;
    option_size(spec, text, &settings->keep_free);
    settings->chose_keep_free = true;
}

static void add_text(const struct option_spec *spec, const char *text, void *target)
{
    (void)spec;
    struct text_list *list = target;
    *array_push(&list->texts) = text;
}

/* GLOBS>DURATION, any number of them, parted by commas. */
static void slow_rules(const struct option_spec *spec, const char *text, void *target)
{
    struct tbus_slow_rule *rule = target, *end = rule + TBUS_MAX_SLOW_RULES;
    const char *rest = text;
    do {
        while (rule < end && rule->nanoseconds)
            rule++;
        size_t globs = strcspn(rest, ">");
        const char *time = rest + globs + (rest[globs] == '>');
        time += strspn(time, " ");
        char duration[32] = "";
        size_t size = strcspn(time, ",");
        memcpy(duration, time, size < sizeof duration ? size : 0);
        int64_t limit;
        if (globs <= strspn(rest, ", ") || !tbus_parse_duration(duration, &limit) || limit <= 0)
            option_refuse(spec, text, "give names and a time, in quotes: 'db.query>5ms'");
        if (rule == end || globs >= sizeof rule->glob)
            option_refuse(spec, text,
                          "give at most 16 rules, each with at most 255 bytes of names");
        memcpy(rule->glob, rest, globs);
        rule->nanoseconds = (uint64_t)limit;
        rest = time + size;
    } while (*rest++);
}

const struct option_spec daemon_options[] = {
    {"dir", "DIR", "where the segments go", option_text, AT(dir)},
    {"bus", "NAME", "the bus to drain (TRACEBUS_BUS, or your default bus)", option_text, AT(bus)},
    {"ready-fd", "N", "write a newline to this descriptor when ready", option_text, AT(ready_fd)},
    {"once", NULL, "drain what is there, and exit", option_flag, AT(once)},
    {"transient", NULL, "end with the parent process, and remove the bus", option_flag,
     AT(transient)},
    {"collect", NULL, "serve 'tracebus collect': read from now on, beside any writerd", option_flag,
     AT(collect)},
    {"attach", "PID", "also watch this process and its children, which need no libbus", some_count,
     AT(attach)},
    {NULL},
};

const struct option_spec writerd_options[] = {
    {"group", "GROUP", "open the bus and the segments to this group", option_text, AT(group)},
    {"segment-size", "SIZE", "start a new segment at this size (64M)", some_size, AT(segment_size)},
    {"segment-age", "DURATION", "start a new segment at this age (10m)", some_time,
     AT(segment_age)},
    {"keep-size", "SIZE", "delete the oldest sealed segments beyond this total", some_size,
     AT(keep_size)},
    {"keep-age", "DURATION", "delete sealed segments older than this", some_time, AT(keep_age)},
    {"keep-free", "SIZE", "leave this much of the disk free (a tenth, at most 1G)", keep_free},
    {"on-rotate", "COMMAND", "run this on each sealed segment, until it succeeds", some_command,
     AT(on_rotate)},
    {"sync-interval", "DURATION", "sync the open segment this often (5s)", some_time,
     AT(sync_interval)},
    {"ring-size", "SIZE", "reserve this much for each new thread's ring (else it grows to 4M)",
     some_size, AT(ring_size)},
    {"on-full", "drop|wait", "what an event does when its ring is full", option_choice,
     AT(on_full)},
    {"flight", NULL, "let the rings overwrite, and store them only on a trigger", option_flag,
     AT(flight)},
    {"trigger-slow", "RULES", "with --flight, trigger on a slow span: 'db.query>5ms'", slow_rules,
     AT(trigger_slow)},
    {"trigger-after", "DURATION", "with --flight, also store this much after a trigger",
     option_duration, AT(trigger_after)},
    {"keep-slow", "RULES", "store only slow requests, and a few others: 'request>50ms'", slow_rules,
     AT(keep_slow)},
    {"enable", "GLOBS", "record only these names, such as 'db.*,-db.lock.*'", option_globs,
     AT(enable)},
    {"sched", NULL, "also record the context switches of traced threads", option_flag, AT(sched)},
    {"causes", NULL, "also record why threads are slow: samples, waits and wakers", option_flag,
     AT(causes)},
    {"sample-rate", "N", "with --causes, stacks for each second on a CPU (1000)", some_count,
     AT(sample_rate)},
    {"span", "SPEC", "make spans of [NAME=]FUNCTION, or NAME=PROVIDER:PROBE..PROBE", add_text,
     AT(spans)},
    {"span-in", "FILE", "look for --span's names in this program or library too", add_text,
     AT(span_files)},
    {"clock", "auto|tsc|monotonic", "what new processes stamp events with", option_choice,
     AT(clock)},
    {"io", "auto|uring|pwrite", "how segments are written", option_choice, AT(io)},
    {"compress", "none|zstd", "compress the events (none)", option_choice, AT(compress)},
    {"threads", "N", "share the rings between N drain threads (1)", some_count, AT(threads)},
    {"cpus", "LIST", "run on these CPUs only, such as 0,2-3", option_text, AT(cpus)},
    {NULL},
};

static void complete_sizes(struct settings *settings)
{
    if (!settings->segment_size) {
        /* Retention deletes whole segments, so a small allowance needs small ones. */
        uint64_t quarter = settings->keep_size ? settings->keep_size / 4 : UINT64_MAX;
        quarter = quarter > MIN_SEGMENT_SIZE ? quarter : MIN_SEGMENT_SIZE;
        settings->segment_size = quarter < DEFAULT_SEGMENT_SIZE ? quarter : DEFAULT_SEGMENT_SIZE;
    }
    if (settings->segment_size < MIN_SEGMENT_SIZE)
        die(STATUS_USAGE, "--segment-size is too small; give at least 4K");
    if (settings->keep_size && settings->keep_size < settings->segment_size)
        die(STATUS_USAGE,
            "--keep-size would not hold one segment; raise it, or lower --segment-size");
    if (settings->ring_size &&
        (settings->ring_size < TBUS_MIN_RING_SIZE || settings->ring_size > TBUS_MAX_RING_SIZE))
        die(STATUS_USAGE, "--ring-size is out of bounds; give a size from 32K to 1G");
}

static void complete_mode(struct settings *settings)
{
    if (!settings->flight && (settings->trigger_slow[0].nanoseconds || settings->trigger_after))
        die(STATUS_USAGE, "triggers are for the flight recorder; add --flight");
    if (settings->flight && (settings->on_full || settings->collect))
        die(STATUS_USAGE, "--flight overwrites full rings until a trigger; leave out --%s",
            settings->collect ? "collect" : "on-full");
    if (settings->keep_slow[0].nanoseconds && (settings->flight || settings->collect))
        die(STATUS_USAGE, "--keep-slow chooses what to store by itself; leave out --%s",
            settings->flight ? "flight" : "collect");
    settings->flight &= !settings->once; /* which is itself a request for what is there */
}

static void complete_causes(struct settings *settings)
{
    if (settings->sample_rate && !settings->causes)
        die(STATUS_USAGE, "--sample-rate needs --causes; add it");
    if (settings->sample_rate > MAX_SAMPLE_RATE)
        die(STATUS_USAGE, "--sample-rate is too large; give at most %d", MAX_SAMPLE_RATE);
    if (!settings->sample_rate)
        settings->sample_rate = DEFAULT_SAMPLE_RATE;
}

void settings_complete(struct settings *settings)
{
    complete_mode(settings);
    complete_sizes(settings);
    complete_causes(settings);
    if (!settings->segment_age)
        settings->segment_age = 600 * SECOND;
    if (!settings->sync_interval)
        settings->sync_interval = 5 * SECOND;
    if (!settings->threads)
        settings->threads = 1;
    if (settings->threads > MAX_THREADS)
        die(STATUS_USAGE, "--threads is too large; give at most %d", MAX_THREADS);
    if (settings->enable && strlen(settings->enable) >= TBUS_FILTER_SIZE)
        die(STATUS_USAGE, "--enable is longer than %d bytes; use wider globs",
            TBUS_FILTER_SIZE - 1);
}
