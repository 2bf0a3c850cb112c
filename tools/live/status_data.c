/* `tracebus status` for programs: JSON, and Prometheus's text format. */
#include <inttypes.h>

#include "tools/live/status.h"
#include "tools/values.h"

/* `before` is the program's own text, up to the colon. */
static void json_text(struct output *out, const char *before, const char *text)
{
    output_text(out, before);
    if (text)
        output_json(out, text);
    else
        output_text(out, "null");
}

static void json_writerd(struct output *out, const struct status_writerd *writerd)
{
    if (!writerd->pid) {
        output_text(out, "null");
        return;
    }
    output_printf(
        out,
        "{\"pid\":%u,\"mode\":\"%s\",\"clock\":\"%s\",\"io\":\"%s\",\"bytes_written\":%" PRIu64
        ",\"snapshots\":%" PRIu64,
        writerd->pid, writerd->mode, writerd->clock, writerd->io, writerd->bytes_written,
        writerd->snapshots);
    json_text(out, ",\"dir\":", writerd->dir);
    output_char(out, '}');
}

static void json_process(struct output *out, const struct status_process *process)
{
    json_text(out, "{\"process_name\":", process->name);
    output_printf(
        out,
        ",\"process\":\"%s\",\"pid\":%u,\"state\":\"%s\",\"clock\":\"%s\",\"events\":%" PRIu64
        ",\"lost\":%" PRIu64 ",\"threads\":[",
        process->id.text, process->pid, process->state, process->clock, process->events,
        process->lost);
    for (size_t i = 0; i < process->threads.count; i++) {
        const struct status_thread *thread = &process->threads.items[i];
        json_text(out, i ? ",{\"thread_name\":" : "{\"thread_name\":", thread->name);
        output_printf(out,
                      ",\"thread\":\"%s.%u\",\"tid\":%u,\"ring_size\":%" PRIu64
                      ",\"ring_fill\":%s,\"events\":%" PRIu64 ",\"lost\":%" PRIu64 "}",
                      process->id.text, thread->number, thread->tid, thread->ring_size,
                      f64_text(thread->fill).text, thread->events, thread->lost);
    }
    output_text(out, "]}");
}

static void json_sites(struct output *out, const struct live_sites *sites)
{
    output_text(out, ",\"sites\":[");
    for (size_t i = 0; i < sites->list.count; i++) {
        const struct live_site *site = &sites->list.items[i];
        json_text(out, i ? ",{\"name\":" : "{\"name\":", site->name);
        json_text(out, ",\"file\":", site->file);
        output_printf(out, ",\"line\":%u,\"kind\":\"%s\",\"enabled\":%s,\"processes\":%u}",
                      site->line, kind_name(site->kind), site->enabled ? "true" : "false",
                      site->processes);
    }
    output_char(out, ']');
}

void status_print_json(struct output *out, const struct status *status)
{
    json_text(out, "{\"bus\":", status->bus);
    output_printf(out, ",\"recording\":%s", status->obstacle ? "false" : "true");
    json_text(out, ",\"reason\":", status->obstacle);
    output_text(out, ",\"writerd\":");
    json_writerd(out, &status->writerd);
    output_printf(out, ",\"collecting\":%s", status->collector ? "true" : "false");
    json_text(out, ",\"filter\":{\"base\":", status->filter.base);
    json_text(out, ",\"live\":", status->filter.live);
    json_text(out, ",\"collect\":", status->filter.collect);
    output_printf(out, "},\"lost\":%" PRIu64 ",\"processes\":[", status->lost);
    for (size_t i = 0; i < status->processes.count; i++) {
        output_text(out, i ? "," : "");
        json_process(out, &status->processes.items[i]);
    }
    output_char(out, ']');
    if (status->with_sites)
        json_sites(out, &status->sites);
    output_text(out, "}\n");
}

/* A label's value knows only the escapes \\, \" and \n, so ours are escaped once more. */
static void label(struct output *out, const char *name, const char *text)
{
    char *visible = xrealloc(NULL, escape_room(strlen(text)), 1);
    const char *end = put_visible(visible, text, strlen(text));
    output_printf(out, ",%s=\"", name);
    for (const char *at = visible; at < end; at++) {
        if (*at == '"' || *at == '\\')
            output_char(out, '\\');
        output_char(out, *at);
    }
    output_char(out, '"');
    free(visible);
}

struct page {
    struct output *out;
    const struct status *status;
    const char *metric;
};

static void begin_metric(struct page *page, const char *name, const char *help)
{
    page->metric = name;
    output_printf(page->out, "# HELP tracebus_%s %s\n# TYPE tracebus_%s %s\n", name, help, name,
                  strstr(name, "_total") ? "counter" : "gauge");
}

static void begin_sample(const struct page *page, const struct status_process *process)
{
    output_printf(page->out, "tracebus_%s{bus=\"%s\"", page->metric, page->status->bus);
    if (!process)
        return;
    output_printf(page->out, ",process=\"%s\",pid=\"%u\"", process->id.text, process->pid);
    label(page->out, "process_name", process->name);
}

static void end_sample(const struct page *page, uint64_t value)
{
    output_printf(page->out, "} %" PRIu64 "\n", value);
}

static void bus_metric(struct page *page, const char *name, const char *help, uint64_t value)
{
    begin_metric(page, name, help);
    begin_sample(page, NULL);
    end_sample(page, value);
}

static void process_counter(struct page *page, const char *name, const char *help, bool lost)
{
    begin_metric(page, name, help);
    for (size_t i = 0; i < page->status->processes.count; i++) {
        const struct status_process *process = &page->status->processes.items[i];
        begin_sample(page, process);
        end_sample(page, lost ? process->lost : process->events);
    }
}

/* One series for each process: one for each thread would swamp the server. */
static void ring_metrics(struct page *page)
{
    const struct status_process *first = page->status->processes.items;
    size_t count = page->status->processes.count;
    begin_metric(page, "threads", "Threads that have, or last had, a ring.");
    for (size_t i = 0; i < count; i++) {
        begin_sample(page, &first[i]);
        end_sample(page, first[i].threads.count);
    }
    begin_metric(page, "ring_fill_ratio", "How much of the fullest ring is not yet stored.");
    for (size_t i = 0; i < count; i++) {
        double fullest = 0;
        for (size_t t = 0; t < first[i].threads.count; t++)
            if (first[i].threads.items[t].fill > fullest)
                fullest = first[i].threads.items[t].fill;
        begin_sample(page, &first[i]);
        output_printf(page->out, "} %s\n", f64_text(fullest).text);
    }
}

static void site_metric(struct page *page)
{
    begin_metric(page, "site_enabled", "Processes in which the site is enabled.");
    for (size_t i = 0; i < page->status->sites.list.count; i++) {
        const struct live_site *site = &page->status->sites.list.items[i];
        begin_sample(page, NULL);
        label(page->out, "name", site->name);
        label(page->out, "file", site->file);
        output_printf(page->out, ",line=\"%u\",kind=\"%s\"", site->line, kind_name(site->kind));
        end_sample(page, site->enabled);
    }
}

void status_print_prometheus(struct output *out, const struct status *status)
{
    const struct status_writerd *writerd = &status->writerd;
    struct page page = {out, status};
    bus_metric(&page, "recording", "Whether events are being recorded.", !status->obstacle);
    bus_metric(&page, "writerd_up", "Whether a writerd runs.", writerd->pid != 0);
    if (writerd->pid) {
        begin_metric(&page, "writerd_info", "How writerd runs.");
        begin_sample(&page, NULL);
        output_printf(out, ",mode=\"%s\",clock=\"%s\",io=\"%s\"", writerd->mode, writerd->clock,
                      writerd->io);
        end_sample(&page, 1);
        bus_metric(&page, "written_bytes_total", "Bytes of segments written.",
                   writerd->bytes_written);
        bus_metric(&page, "snapshots_total", "Snapshots taken.", writerd->snapshots);
    }
    bus_metric(&page, "bus_lost_events_total", "Events of processes that had no room.",
               status->lost);
    process_counter(&page, "events_total", "Events written to the process's rings.", false);
    process_counter(&page, "lost_events_total", "Events that the process dropped.", true);
    ring_metrics(&page);
    if (status->with_sites)
        site_metric(&page);
}
