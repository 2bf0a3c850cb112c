/* tracebus report: the tail of a trace as one HTML page that needs nothing else. */
#include <stdio.h>
#include <sys/mman.h>

#include "tools/commands.h"
#include "tools/report/data.h"

enum {
    MOST_DATA = 2800000, /* bytes, which leaves the page under 3 MB */
    FULL_DETAIL = 256,
    MOST_SECTIONS = 8, /* names that get more than a row of the overview */
    FEWEST_FOR_TAIL = 20,
    SLOWEST_SHOWN = 10,
};

static const unsigned char page_html[] = {
#include "tools/report/page.html.h"
    0};

static const unsigned char page_style[] = {
#include "tools/report/report.css.h"
    0};

static const unsigned char page_script[] = {
#include "tools/report/report.js.h"
    0};

struct report_settings {
    const char *path;
    double tail; /* in percent */
};

static const struct option_spec report_options[] = {
    {"output", "FILE", "where to write the page; - is stdout (report.html)", option_text,
     offsetof(struct report_settings, path), 'o'},
    {"tail", "1%", "the slowest share to explain (1%)", option_percent,
     offsetof(struct report_settings, tail)},
    {0},
};

static const struct usage usage = {
    .command = "tracebus report",
    .synopsis = "[-o FILE] [--name NAME] [OPTIONS] PATH...",
    .summary =
        "Writes one HTML page on the slowest spans or flows of a name, and what made them slow.\n"
        "With no name it starts from an overview of all names.",
    .example = "tracebus report -o report.html --name request trace",
};

/* The data as text, in memory. */
struct page_data {
    char *text;
    size_t size;
};

static struct page_data render(const struct report *report, size_t detail)
{
    struct output out;
    output_open(&out, "-");
    out.name = "the page's data";
    out.fd = memfd_create("report", MFD_CLOEXEC);
    if (out.fd < 0)
        output_fail(out.name);
    report_print_data(&(struct page_writer){&out, detail}, report);
    output_flush(&out);
    struct page_data data = {mmap(NULL, out.written, PROT_READ, MAP_PRIVATE, out.fd, 0),
                             out.written};
    if (data.text == MAP_FAILED)
        output_fail(out.name);
    output_close(&out);
    return data;
}

/* Inside a script element, no text of the user's may look like a tag. */
static const char escaped_angle[] = "\\u003c";

static size_t escaped_size(struct page_data data)
{
    size_t size = data.size;
    for (size_t i = 0; i < data.size; i++)
        size += data.text[i] == '<' ? strlen(escaped_angle) - 1 : 0;
    return size;
}

/* Copies the template up to a marker, and returns what follows that. */
static const char *print_until(struct output *out, const char *from, const char *marker)
{
    const char *at = strstr(from, marker);
    output_bytes(out, from, (size_t)(at - from));
    return at + strlen(marker);
}

static void write_page(const struct report *report, const char *path)
{
    struct page_data data = render(report, FULL_DETAIL);
    for (size_t detail = FULL_DETAIL / 2; detail > 0 && escaped_size(data) > MOST_DATA;
         detail /= 2) {
        munmap(data.text, data.size);
        data = render(report, detail);
    }
    struct output out;
    output_open(&out, path);
    const char *rest = print_until(&out, (const char *)page_html, "/* style */");
    output_text(&out, (const char *)page_style);
    rest = print_until(&out, rest, "/* data */");
    for (size_t i = 0; i < data.size; i++) {
        if (data.text[i] == '<')
            output_text(&out, escaped_angle);
        else
            output_char(&out, data.text[i]);
    }
    rest = print_until(&out, rest, "/* script */");
    output_text(&out, (const char *)page_script);
    output_text(&out, rest);
    output_close(&out);
    munmap(data.text, data.size);
}

/* A name with a handful of instances, such as main, has much time but no tail. */
static int most_promising_first(const void *a, const void *b)
{
    const struct distribution *left = &(*(struct population *const *)a)->durations;
    const struct distribution *right = &(*(struct population *const *)b)->durations;
    if ((left->count >= FEWEST_FOR_TAIL) != (right->count >= FEWEST_FOR_TAIL))
        return left->count >= FEWEST_FOR_TAIL ? -1 : 1;
    return (left->sum < right->sum) - (left->sum > right->sum);
}

/* Reads the figures of all names, and chooses those that get a section. */
static void survey_names(struct question *overview, struct intern_pool *pool, const char **names)
{
    overview->settings.names = "*";
    overview->query.narrows = true;
    question_read(overview, pool);
    struct population **populations = overview->selection.populations.items;
    size_t count = overview->selection.populations.count;
    if (count > 0)
        qsort(populations, count, sizeof(struct population *), most_promising_first);
    for (size_t i = 0; i < count && i < MOST_SECTIONS; i++)
        names[i] = populations[i]->name;
}

static char *why_empty(const struct question *question, bool named)
{
    if (question->totals.events == 0 && question->totals.lost == 0)
        return xstrdup(
            "this trace, or this window of it, holds no events; check that the program calls "
            "tbus_open(), uses writerd's bus, and has its events enabled");
    if (!named && !question->selection.name_seen)
        return xstrdup(
            "this trace has events but no spans or flows, so nothing in it has a duration; "
            "put TBUS_SCOPE(\"request\") round the work of one request");
    return question_why_none(question);
}

int report_main(int argc, char **argv)
{
    struct report_settings settings = {.path = "report.html", .tail = 1};
    struct question question = {.paths = argv};
    question.path_count = options_parse(argc, argv, &usage,
                                        (struct option_group[]){{report_options, &settings},
                                                                {population_options, &question},
                                                                {input_options, &question.settings},
                                                                {0}});
    output_protect_inputs(settings.path, argv);

    struct intern_pool pool = {0};
    struct report report = {.question = &question, .heat.question = &question};
    struct question overview = question;
    const char *names[MOST_SECTIONS + 1] = {0};
    bool named = question.settings.names;
    if (!named) {
        survey_names(&overview, &pool, names);
        report.overview = &overview.selection;
        question.settings.names = "*";
        question.settings.quiet = true;
        question.query.only_names = names;
    }
    question.query.each = heat_maps_count;
    question.query.lost = heat_maps_note_loss;
    question.query.context = &report.heat;
    struct tail_request request = {
        .fraction = settings.tail / 100, .worst = SLOWEST_SHOWN, .with_slices = true};
    question_read_tails(&question, &pool, &request, &report.tails);

    char *why =
        report.tails.all.count == 0 ? why_empty(named ? &question : &overview, named) : NULL;
    report.why_empty = why;
    write_page(&report, settings.path);
    if (why && question.totals.events > 0) {
        say("%s", why);
        question.status = named ? STATUS_FAILURE : question.status;
    } else if (strcmp(settings.path, "-") != 0) {
        say("wrote %s; open it in a browser", settings.path);
    }
    free(why);
    tails_free(&report.tails);
    heat_maps_free(&report.heat);
    selection_free(&question.selection);
    selection_free(&overview.selection);
    intern_pool_free(&pool);
    return question.status;
}
