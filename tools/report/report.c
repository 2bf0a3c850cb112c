/* tracebus report: the tail of a trace as one HTML page that needs nothing else. */
#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>

#include "tools/commands.h"
#include "tools/report/data.h"

enum {
    MOST_DATA = 2800000, /* bytes, which leaves the page under 3 MB */
    FULL_DETAIL = 256,
    MOST_SECTIONS = 8, /* names that get more than a row of the overview */
    MOST_RANKED = 16,  /* names that are ranked before it is known which those are */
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
    const struct population *first = *(struct population *const *)a;
    const struct population *second = *(struct population *const *)b;
    const struct distribution *left = &first->durations, *right = &second->durations;
    if ((left->count >= FEWEST_FOR_TAIL) != (right->count >= FEWEST_FOR_TAIL))
        return left->count >= FEWEST_FOR_TAIL ? -1 : 1;
    if (left->sum != right->sum)
        return left->sum < right->sum ? 1 : -1;
    return strcmp(first->name, second->name);
}

static void sort_populations(struct selection *selection)
{
    if (selection->populations.count > 0)
        qsort(selection->populations.items, selection->populations.count,
              sizeof(struct population *), most_promising_first);
}

/* Leaves only the names that get a section ranked. Returns false if one of those is not. */
static bool choose_sections(struct selection *selection, const char **names)
{
    sort_populations(selection);
    struct population **populations = selection->populations.items;
    for (size_t i = 0; i < selection->populations.count && i < MOST_SECTIONS; i++)
        names[i] = populations[i]->name;
    bool are_ranked = true;
    for (size_t i = 0; i < selection->populations.count; i++) {
        bool is_chosen = false;
        for (const char **name = names; *name; name++)
            is_chosen |= *name == populations[i]->name;
        are_ranked &= !is_chosen || populations[i]->is_ranked;
        populations[i]->is_ranked = is_chosen;
    }
    return are_ranked;
}

/*
 * Reads the figures of all names. If they are many, those that get a section are read once more,
 * and `overview` takes the first selection. The sections share the room of one tail.
 */
static void rank_all_names(struct report *report, struct question *question,
                           struct selection *overview, struct intern_pool *pool)
{
    const char *names[MOST_SECTIONS + 1] = {0};
    question->settings.names = "*";
    question->query.most_ranked = MOST_RANKED;
    question_rank(question, pool, TAIL_MAX_INSTANCES / MOST_SECTIONS);
    report->overview = &question->selection;
    if (choose_sections(&question->selection, names))
        return;
    *overview = question->selection;
    report->overview = overview;
    question->settings.quiet = true;
    question->query.most_ranked = 0;
    question->query.only_names = names;
    question_rank(question, pool, TAIL_MAX_INSTANCES / MOST_SECTIONS);
    question->query.only_names = NULL;
    sort_populations(&question->selection);
}

/* A recording of a program that emitted nothing leaves an empty folder. */
static bool has_no_segments(const struct question *question)
{
    struct input *input;
    int error =
        input_new(&input, &(struct input_config){.paths = question->paths,
                                                 .path_count = (size_t)question->path_count});
    if (!error)
        input_free(input);
    return error == -ENODATA && question->path_count > 0;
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
    struct selection overview = {0};
    bool named = question.settings.names;
    question.query.each_in_share = heat_maps_count;
    question.query.lost = heat_maps_note_loss;
    question.query.context = &report.heat;
    struct tail_request request = {
        .fraction = settings.tail / 100, .worst = SLOWEST_SHOWN, .with_slices = true};
    if (has_no_segments(&question))
        say("there are no segments; either nothing was recorded, or it went to another folder");
    else if (named)
        question_rank(&question, &pool, TAIL_MAX_INSTANCES);
    else
        rank_all_names(&report, &question, &overview, &pool);
    question_check_pass(
        tails_make(&report.tails, &pool, &question.config, &question.selection, &request));

    char *why = report.tails.all.count == 0 ? why_empty(&question, named) : NULL;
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
    selection_free(&overview);
    intern_pool_free(&pool);
    return question.status;
}
