/* tracebus top: rates and losses by process and by name, as they happen. */
#include "common/message.h"
#include "tools/commands.h"
#include "tools/live/rates.h"
#include "tools/live/screen.h"

#define POLL_INTERVAL (100 * MILLISECOND)

enum {
    HEADING_ROWS = 4 /* of the two tables, with the blank row above each */
};

struct top_settings {
    int64_t interval;
    uint64_t frames;
    const char *bus;
};

struct top {
    struct live_bus live;
    struct rates rates;
    struct screen *screen;
    int64_t since, polled_at;
};

static const struct usage usage = {
    .command = "tracebus top",
    .synopsis = "[OPTIONS]",
    .summary = "Shows events and losses a second, by process and by name. It takes nothing from\n"
               "writerd. Press q to quit. Into a pipe it prints one plain frame after another.",
    .example = "tracebus top --interval 2s",
};

static const struct option_spec top_options[] = {
    {"interval", "DURATION", "between frames (1s)", option_duration,
     offsetof(struct top_settings, interval)},
    {"count", "N", "exit after this many frames", option_count,
     offsetof(struct top_settings, frames), 'n'},
    {0},
};

static struct number_text rate(const struct top *top, double count)
{
    int64_t elapsed = top->polled_at - top->since;
    double per_second = elapsed > 0 ? count * SECOND / (double)elapsed : 0;
    return count_text(per_second < (double)INT64_MAX ? (uint64_t)(per_second + 0.5) : INT64_MAX);
}

static void draw_summary(const struct top *top)
{
    double events = 0, lost = 0;
    size_t count = top->rates.processes.count;
    for (size_t i = 0; i < count; i++) {
        events += (double)top->rates.processes.items[i]->events;
        lost += (double)top->rates.processes.items[i]->lost;
    }
    screen_line(top->screen, STYLE_BOLD, "%s events/s, %s lost/s, %zu process%s on bus %s%s",
                rate(top, events).text, rate(top, lost).text, count, count == 1 ? "" : "es",
                top->live.bus.name, top->screen->has_keyboard ? "; q quits" : "");
    char *obstacle = live_obstacle(&top->live, NULL);
    if (obstacle)
        screen_line(top->screen, STYLE_YELLOW, "not recording: %s", obstacle);
    else if (live_is_flight(&top->live))
        screen_line(top->screen, "", "flight recorder: the rings are stored only on a trigger");
    free(obstacle);
}

/* Names come last, so that a narrow window cuts them and not the numbers. */
static void draw_processes(const struct top *top, size_t rows)
{
    screen_line(top->screen, "", "%s", "");
    screen_line(top->screen, STYLE_BOLD, "%12s %12s %14s %5s %7s %8s  %s", "EVENTS/S", "LOST/S",
                "LOST", "RING", "THREADS", "PID", "PROCESS");
    for (size_t i = 0; i < top->rates.processes.count && i < rows; i++) {
        const struct process_count *process = top->rates.processes.items[i];
        screen_line(top->screen, process->lost ? STYLE_RED : "",
                    "%12s %12s %14s %4.0f%% %7zu %8u  %s%s",
                    rate(top, (double)process->events).text, rate(top, (double)process->lost).text,
                    count_text(process->lost_in_all).text, 100 * process->fill, process->threads,
                    process->pid, process->name, process->ended ? " (ended)" : "");
    }
}

static void draw_names(const struct top *top, size_t count)
{
    screen_line(top->screen, "", "%s", "");
    screen_line(top->screen, STYLE_BOLD, "%12s  NAME%s", "EVENTS/S",
                top->rates.sampled ? " (estimated from a sample)" : "");
    for (size_t i = 0; i < count; i++)
        screen_line(top->screen, "", "%12s  %s", rate(top, top->rates.names.items[i]->events).text,
                    top->rates.names.items[i]->name);
}

static void draw(struct top *top)
{
    rates_sort(&top->rates);
    size_t names = 0;
    while (names < top->rates.names.count && top->rates.names.items[names]->events > 0)
        names++;
    struct screen *screen = top->screen;
    screen_begin(screen);
    draw_summary(top);
    /* Each table may have half the rows, and whatever the other leaves. */
    size_t rows = screen->rows - screen->row;
    rows = rows > HEADING_ROWS ? rows - HEADING_ROWS : 1;
    draw_processes(top, rows - (names < rows / 2 ? names : rows / 2));
    draw_names(top, names);
    screen_end(screen);
}

/* Returns false if the user has had enough. */
static bool watch(struct top *top, int64_t interval)
{
    while (top->polled_at - top->since < interval) {
        int64_t left = interval - (top->polled_at - top->since);
        enum screen_event event = screen_wait(
            top->screen, top->polled_at + (left < POLL_INTERVAL ? left : POLL_INTERVAL));
        if (event == SCREEN_QUIT)
            return false;
        rates_poll(&top->rates, &top->live);
        top->polled_at = tbus_monotonic_ns();
        if (event == SCREEN_REDRAW && top->screen->is_terminal)
            draw(top);
    }
    return true;
}

int top_main(int argc, char **argv)
{
    struct top_settings settings = {SECOND, UINT64_MAX};
    const struct option_group groups[] = {
        {top_options, &settings}, {bus_options, &settings.bus}, {0}};
    if (options_parse(argc, argv, &usage, groups) > 0)
        die(STATUS_USAGE, "top takes no '%s'; name a bus with --bus", argv[0]);
    if (settings.interval < 10 * MILLISECOND)
        die(STATUS_USAGE, "--interval is too short; give at least 10ms");

    struct top top = {0};
    live_open(&top.live, settings.bus, false);
    top.screen = screen_open();
    rates_poll(&top.rates, &top.live);
    top.since = top.polled_at = tbus_monotonic_ns();
    if (top.screen->is_terminal)
        draw(&top);
    for (uint64_t frame = 0; frame < settings.frames && watch(&top, settings.interval); frame++) {
        draw(&top);
        rates_reset(&top.rates);
        top.since = top.polled_at;
    }
    screen_close();
    rates_free(&top.rates);
    live_close(&top.live);
    return STATUS_OK;
}
