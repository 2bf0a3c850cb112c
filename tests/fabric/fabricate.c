/* Writes segments for the system tests: fabricate WHAT FOLDER [COUNT [THREADS]] */
#include <err.h>
#include <math.h>

#include "common/code.h"
#include "tests/fabric/fabric.h"

enum {
    RUN = 30000, /* events of one thread, in a batch or two */
    SEGMENT_SIZE = 64 << 20,
};

static uint64_t bits_of(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static uint64_t text_word(uint64_t size, uint64_t flags)
{
    return size << TBUS_TEXT_SIZE_SHIFT | flags;
}

#define EVENT(site, ...)                                           \
    {                                                              \
        0, fabric_shape(site), 1, (const uint64_t[]){__VA_ARGS__}, \
    }

static void write_every_kind(struct fabric *fabric, struct batch *batch)
{
    struct pack_event events[] = {
        EVENT(SITE_EVERY_TYPE, (uint64_t)INT64_MIN, UINT64_MAX, bits_of(-0.5), 1, 0x7f00beef,
              text_word(6, 0), text_word(3, 0)),
        EVENT(SITE_EVERY_TYPE, 7, 0, bits_of(NAN), 0, 0, text_word(6, TBUS_TEXT_CUT),
              text_word(3, 0)),
        EVENT(SITE_EVERY_TYPE, 0, 0, bits_of(INFINITY), 0, 0, TBUS_TEXT_NULL, 0),
        EVENT(TBUS_KIND_BEGIN, 1),
        EVENT(TBUS_KIND_BEGIN, 2),
        {0, fabric_scope_end(TBUS_KIND_BEGIN), 1},
        EVENT(TBUS_KIND_END, 3),
        {0, fabric_scope_end(TBUS_KIND_BEGIN) | TBUS_SHAPE_STRAY, PACK_NO_CPU},
        EVENT(TBUS_KIND_SPAN, 900, 600, 4096),
        EVENT(TBUS_KIND_COUNTER, (uint64_t)-3),
        EVENT(SITE_REAL_COUNTER, bits_of(0.25)),
        EVENT(TBUS_KIND_ASYNC_BEGIN, 5),
        EVENT(TBUS_KIND_ASYNC_END, 5),
        EVENT(TBUS_KIND_FLOW_BEGIN, 6),
        EVENT(TBUS_KIND_FLOW_STEP, 6),
        EVENT(TBUS_KIND_FLOW_END, 6),
        EVENT(TBUS_KIND_STACK, text_word(0, 0)),
        EVENT(TBUS_KIND_TRIGGER, 0),
        EVENT(SITE_FUNCTION_BEGIN, 0x401000),
        EVENT(SITE_FUNCTION_END, 0x401000),
        EVENT(TBUS_KIND_SWITCH_OUT, 1),
        EVENT(TBUS_KIND_SWITCH_IN, 0),
        EVENT(SITE_NOTICE, 1),
    };
    events[0].blob = events[1].blob = "caf\xc3\xa9\"\0\x80\xff";
    events[0].blob_size = events[1].blob_size = 9;
    for (size_t i = 0; i < ARRAY_SIZE(events); i++)
        events[i].ticks = 2 * SECOND + 1000 * i;
    fabric_events(fabric, batch, events, ARRAY_SIZE(events));
}

/* Marks that number their thread's events, from `start`, every `pace` ticks. */
static void write_marks(struct fabric *fabric, struct batch *batch, uint64_t start, uint64_t pace,
                        size_t count)
{
    static struct pack_event events[RUN];
    static uint64_t numbers[RUN], noise;
    for (size_t i = 0; i < count; i++) {
        noise = noise * 6364136223846793005U + 1442695040888963407U;
        numbers[i] = batch->from.written + i;
        events[i] = (struct pack_event){start + i * pace + (noise >> 40) % pace,
                                        fabric_shape(TBUS_KIND_MARK), 0, &numbers[i]};
    }
    fabric_events(fabric, batch, events, count);
}

static void annotate(struct fabric *fabric, const struct batch *batch, uint32_t type,
                     const void *fixed, size_t fixed_size, const char *rest, size_t rest_size)
{
    struct buffer bytes = {0};
    buffer_append(&bytes, fixed, fixed_size);
    buffer_append(&bytes, rest, rest_size);
    composer_annotate(&fabric->composer, batch->source,
                      &(struct annotation){type, (uint32_t)bytes.size, bytes.data});
    buffer_free(&bytes);
}

/* A call and a stack, whose names come from annotations alone. */
static void write_code(struct fabric *fabric, struct batch *batch, uint64_t ticks)
{
    static const char file[] = "\1\2\3\4/absent/module";
    static const char frames[] = "\7\0\0\0inner\0inner.h\0\52\0\0\0outer\0outer.c";
    const struct tbus_module_annotation module = {TBUS_MODULE_BIT | 1, 4};
    const struct tbus_symbol_annotation symbol = {(uint64_t)module.number << 32 | 0x1234};
    const struct tbus_code_name_annotation range = {0x500000, 0x100, ticks};
    fabric_event(fabric, batch, ticks, fabric_shape(TBUS_KIND_MARK), 0); /* defines the source */
    annotate(fabric, batch, TBUS_ANNOTATION_MODULE, &module, sizeof module, file, sizeof file);
    annotate(fabric, batch, TBUS_ANNOTATION_CODE_NAME, &range, sizeof range, "jit", sizeof "jit");
    annotate(fabric, batch, TBUS_ANNOTATION_SYMBOL, &symbol, sizeof symbol, frames, sizeof frames);

    const uint64_t stack[] = {symbol.id, range.start + 8, TBUS_STACK_CUT};
    const uint64_t size = text_word(sizeof stack, 0);
    const struct pack_event events[] = {
        {ticks + 1000, fabric_shape(SITE_FUNCTION_BEGIN), 0, &symbol.id},
        {ticks + 2000, fabric_shape(TBUS_KIND_STACK), 0, &size, stack, sizeof stack},
        {ticks + 3000, fabric_shape(SITE_FUNCTION_END), 0, &symbol.id},
    };
    fabric_events(fabric, batch, events, ARRAY_SIZE(events));
}

/* A second sample, a little off the line. */
static void add_drift(struct fabric *fabric)
{
    clockmap_add(&fabric->clock,
                 &(struct clock_sample){{4 * SECOND + 777, 2 * SECOND, 2 * SECOND + 9, 3 * SECOND,
                                         FABRIC_WALL + 2 * SECOND}});
}

/* What tests/compat holds. Add to it in a new segment, so that the old one stays as it is. */
static void write_specimen(struct fabric *fabric, const char *folder, uint64_t count,
                           uint32_t threads)
{
    struct batch first = fabric_stream(41, 0, 1), second = fabric_stream(42, 0, 1);
    add_drift(fabric);
    fabric->compress = true;
    fabric_open(fabric, "%s/specimen.tbs", folder);
    write_every_kind(fabric, &first);
    composer_annotate(&fabric->composer, 41,
                      &(struct annotation){999, 5, (const uint8_t *)"later"});
    for (enum tbus_loss reason = TBUS_LOSS_FULL; reason <= TBUS_LOSS_KERNEL; reason++) {
        bool written = reason == TBUS_LOSS_OVERWRITTEN || reason == TBUS_LOSS_MISSING;
        uint64_t size = reason == TBUS_LOSS_CORRUPT ? 1 : 10 * reason;
        fabric_loss(fabric, &first, 3 * SECOND + 1000 * reason, reason,
                    (struct stream_place){written ? size : 0, written ? 0 : size});
    }
    fabric_exit(fabric, &first, 3 * SECOND + 9000);

    second.flags = BATCH_MONOTONIC;
    write_marks(fabric, &second, SECOND + 5000, 1, 3);
    struct pack_event repeats[3];
    static const char texts[2][200] = {"compressible", "and referred back to"};
    const uint64_t words[7] = {[6] = text_word(sizeof *texts, 0)};
    for (size_t i = 0; i < 3; i++)
        repeats[i] = (struct pack_event){
            SECOND + 8000 + i, fabric_shape(SITE_EVERY_TYPE), 0, words, texts[i % 2],
            sizeof *texts};
    strcpy(second.thread_name, "renamed");
    fabric_events(fabric, &second, repeats, 3);

    struct batch third = fabric_stream(43, 0, 1);
    write_code(fabric, &third, 3 * SECOND + 20000);
    fabric_close(fabric, true);
}

/* Both sorts of order, every mode of column, exceptions and changes of CPU. */
static void write_columns(struct fabric *fabric, struct batch *batch, uint64_t ticks)
{
    static const char texts[3][12] = {"GET /", "POST /order", ""};
    static struct pack_event events[320];
    static uint64_t words[ARRAY_SIZE(events)][7];
    for (uint64_t i = 0, noise = 1; i < ARRAY_SIZE(events); i++) {
        noise = noise * 6364136223846793005U + 1442695040888963407U;
        uint64_t dice = noise >> 33, *word = words[i];
        uint32_t site = i < 200 ? (i % 2 ? TBUS_KIND_MARK : SITE_EVERY_TYPE)
                                : (dice % 2 ? TBUS_KIND_MARK : TBUS_KIND_COUNTER);
        const char *text = texts[dice % 3];
        word[0] = site == TBUS_KIND_MARK ? dice >> (dice % 8 ? 26 : dice % 23) : 1000 + 3 * i;
        word[1] = noise;
        word[2] = bits_of(0.5);
        word[4] = 0x7f0000001000 + 16 * (dice % 64);
        word[5] = text_word(strlen(text), 0);
        ticks += i % 50 == 49 ? 900000 : 40 + dice % 32;
        events[i] = (struct pack_event){ticks, fabric_shape(site),    (uint32_t)i / 150, word,
                                        text,  (uint32_t)strlen(text)};
    }
    fabric_events(fabric, batch, events, 200);
    fabric_events(fabric, batch, events + 200, ARRAY_SIZE(events) - 200);
}

/* The specimen of version 2, which tests/compat holds too. */
static void write_second_specimen(struct fabric *fabric, const char *folder, uint64_t count,
                                  uint32_t threads)
{
    struct batch first = fabric_stream(51, 0, 1), second = fabric_stream(51, 1, 2);
    struct batch evidence = {51, 2, BATCH_EVIDENCE, .tid = first.tid};
    uint64_t ticks = 3 * SECOND;
    add_drift(fabric);
    fabric_open(fabric, "%s/specimen-2.tbs", folder);
    write_every_kind(fabric, &first);
    fabric_event(fabric, &second, ticks, fabric_shape(SITE_TASK), 7);
    fabric_event(fabric, &second, ticks + 100, fabric_shape(TBUS_KIND_BEGIN), 1);
    first.stalled_ticks = 60;
    fabric_event(fabric, &first, ticks + 200, fabric_named_end(TBUS_KIND_BEGIN), ticks + 100);
    fabric_event(fabric, &evidence, ticks + 300, fabric_shape(TBUS_KIND_MARK), 9);
    for (enum tbus_loss reason = TBUS_LOSS_UNKEPT; reason <= TBUS_LOSS_OMITTED; reason++)
        fabric_loss_between(fabric, &second, ticks + 1000 * reason - 500, ticks + 1000 * reason,
                            reason, (struct stream_place){reason});
    write_columns(fabric, &first, ticks + 20000);
    fabric_close(fabric, true);
}

/* Threads that each stay inside one span, and mark there as fast as one core can between them. */
static void write_busy(struct fabric *fabric, const char *folder, uint64_t count, uint32_t threads)
{
    if (threads == 0)
        errx(2, "give at least one thread");
    struct batch *streams = xcalloc(threads, sizeof *streams);
    uint64_t ticks = 2 * SECOND, pace = 24 * threads, segments = 0;
    fabric_open(fabric, "%s/%06lu.tbs", folder, segments++);
    for (uint32_t i = 0; i < threads; i++) {
        streams[i] = fabric_stream(41, i, i + 1);
        fabric_event(fabric, &streams[i], ticks, fabric_shape(TBUS_KIND_BEGIN), 0);
    }
    for (uint64_t left = count / threads, run; (run = left < RUN ? left : RUN); left -= run) {
        if (fabric->composer.size >= SEGMENT_SIZE) {
            fabric_close(fabric, true);
            fabric_open(fabric, "%s/%06lu.tbs", folder, segments++);
        }
        for (uint32_t i = 0; i < threads; i++)
            write_marks(fabric, &streams[i], ticks, pace, run);
        ticks += run * pace;
    }
    for (uint32_t i = 0; i < threads; i++)
        fabric_event(fabric, &streams[i], ticks, fabric_scope_end(TBUS_KIND_BEGIN), 0);
    fabric_close(fabric, true);
    free(streams);
}

/* A second to each segment, in which ten short threads use one ring. */
static void write_segments(struct fabric *fabric, const char *folder, uint64_t count,
                           uint32_t threads)
{
    struct batch batch = fabric_stream(41, 0, 0);
    for (uint64_t i = 0; i < count; i++) {
        fabric_open(fabric, "%s/%06lu.tbs", folder, i);
        for (uint64_t turn = 0; turn < 10; turn++) {
            batch.thread++;
            write_marks(fabric, &batch, 2 * SECOND * (i + 1) + 1000 * turn, 10, 10);
        }
        fabric_close(fabric, true);
    }
}

/* Each host booted an hour after the one before. Their marks take turns, a millisecond apart. */
static void write_hosts(struct fabric *unused, const char *folder, uint64_t count, uint32_t threads)
{
    for (int64_t host = 0; host < (int64_t)count; host++) {
        char name[32];
        snprintf(name, sizeof name, "host%ld", host);
        struct fabric *fabric = fabric_new(name);
        int64_t boot = host * 3600 * SECOND, start = (int64_t)count * 3600 * SECOND - boot;
        fabric->clock.samples.count = 0;
        fabric_sample(fabric, start, FABRIC_WALL + boot);
        struct batch batch = fabric_stream(41, 0, 1);
        fabric_open(fabric, "%s/%s.tbs", folder, name);
        for (int64_t turn = 0; turn < 5; turn++)
            write_marks(fabric, &batch, 2 * (start + (turn * (int64_t)count + host) * MILLISECOND),
                        1, 1);
        fabric_close(fabric, true);
        fabric_free(fabric);
    }
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*write)(struct fabric *fabric, const char *folder, uint64_t count, uint32_t threads);
    } recipes[] = {
        {"specimen", write_specimen}, {"specimen-2", write_second_specimen},
        {"busy", write_busy},         {"segments", write_segments},
        {"hosts", write_hosts},
    };
    for (size_t i = 0; argc >= 3 && i < ARRAY_SIZE(recipes); i++) {
        if (strcmp(argv[1], recipes[i].name) != 0)
            continue;
        struct fabric *fabric = fabric_new("fabric");
        recipes[i].write(fabric, argv[2], argc > 3 ? strtoull(argv[3], NULL, 10) : 1,
                         argc > 4 ? (uint32_t)strtoul(argv[4], NULL, 10) : 1);
        fabric_free(fabric);
        return 0;
    }
    errx(2, "usage: fabricate specimen|specimen-2|busy|segments|hosts FOLDER [COUNT [THREADS]]");
}
