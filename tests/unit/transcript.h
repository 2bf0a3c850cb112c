/* Runs the model over a scenario, and keeps what it says as one line of text. */
#ifndef TESTS_UNIT_TRANSCRIPT_H
#define TESTS_UNIT_TRANSCRIPT_H

#include "libanalysis/spans.h"
#include "tests/fabric/scratch.h"
#include "tests/unit/scenario.h"

struct window {
    int64_t from, to; /* in microseconds; all zero for none */
};

static char transcript[4096];

__attribute__((format(printf, 1, 2))) static inline void transcribe(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t size = strlen(transcript);
    vsnprintf(transcript + size, sizeof transcript - size, format, arguments);
    va_end(arguments);
}

static inline void transcribe_next(void)
{
    if (*transcript)
        transcribe("; ");
}

static inline long long microseconds(int64_t nanoseconds)
{
    return (nanoseconds + MICROSECOND / 2) / MICROSECOND;
}

static inline const char *run_model(const char *lines, struct window window,
                                    const struct span_consumer *consumer)
{
    char *path = "scenario.tbs";
    struct input_config config = {.paths = &path, .path_count = 1, .pairs = true, .evidence = true};
    struct input *input;
    scenario_make(path, lines);
    assert_int_equal(input_new(&input, &config), 0);
    if (window.to)
        input_set_window(input, window.from * MICROSECOND, window.to * MICROSECOND);
    *transcript = '\0';
    spans_run(input, consumer);
    assert_int_equal(tbus_reader_totals(input_reader(input))->damaged_blocks, 0);
    input_free(input);
    return transcript;
}

#endif
