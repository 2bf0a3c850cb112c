/* tracebus status: the daemon, the filter, and every process and thread on the bus. */
#include "tools/live/status.h"

#include <inttypes.h>
#include <tracebus/bus.h>

#include "common/message.h"
#include "libcontrol/admin.h"
#include "libcontrol/notes.h"
#include "tools/commands.h"
#include "tools/values.h"

enum status_format {
    FORMAT_TEXT = 1,
    FORMAT_JSON,
    FORMAT_PROMETHEUS,
};

enum {
    NAME_WIDTH = 26,
    SITE_WIDTH = 32,
};

struct status_settings {
    int format;
    bool sites;
    const char *bus;
};

static const struct usage usage = {
    .command = "tracebus status",
    .synopsis = "[OPTIONS]",
    .summary = "Shows the daemon and each process on the bus, and says why if nothing is recorded.",
    .example = "tracebus status --sites",
};

static const struct option_spec status_options[] = {
    {"sites", NULL, "also list the sites that can be enabled", option_flag,
     offsetof(struct status_settings, sites)},
    {"format", "text|json|prometheus", "how to print it (text)", option_choice,
     offsetof(struct status_settings, format)},
    {0},
};

static const char *clock_name(bool monotonic)
{
    return monotonic ? "monotonic" : "tsc";
}

static void read_writerd(struct status_writerd *writerd, struct tbus_control *control)
{
    const struct daemon_note *note = &notes_of(control)->daemon;
    uint32_t on_full = atomic_load(&control->on_full), clock = atomic_load(&control->clock);
    writerd->pid = control->writerd.pid;
    writerd->flight = atomic_load(&control->flight);
    writerd->mode = writerd->flight ? "flight" : on_full == TBUS_ON_FULL_WAIT ? "wait" : "drop";
    writerd->clock = clock_name(clock == TBUS_CLOCK_MONOTONIC ||
                                (clock != TBUS_CLOCK_TSC && !tbus_counter_is_trusted()));
    writerd->io = atomic_load(&note->uses_uring) ? "uring" : "pwrite";
    memcpy(writerd->dir, note->dir, sizeof writerd->dir - 1);
    writerd->bytes_written = atomic_load(&note->bytes_written);
    writerd->snapshots = atomic_load(&note->snapshots);
}

static void read_thread(struct status_thread *thread, const struct ring_cursor *cursor)
{
    *thread = (struct status_thread){
        .number = cursor->sync.thread,
        .tid = cursor->sync.tid,
        .ring_size = cursor->map.capacity * sizeof(struct tbus_record),
        .fill = live_fill(cursor),
        .events = cursor->at.place.written - cursor->sync.thread_written,
        .lost = cursor->at.place.dropped - cursor->sync.thread_dropped,
    };
    memcpy(thread->name, cursor->sync.name, sizeof thread->name - 1);
}

static struct status_process read_process(const struct live_region *region)
{
    struct status_process process = {
        .id = process_id_text(&(struct tbus_process){.id = region->source.process}),
        .pid = region->source.pid,
        .name = region->source.name,
        .state = live_state(region),
        .clock = clock_name(region->view.header.flags & TBUS_REGION_MONOTONIC),
        .lost = live_ringless(region),
    };
    for (size_t i = 0; i < region->rings.count; i++) {
        struct ring_cursor *cursor = &region->rings.items[i];
        cursor_skip(cursor);
        process.events += cursor->at.place.written;
        process.lost += cursor->at.place.dropped;
        if (cursor->synced)
            read_thread(array_push(&process.threads), cursor);
    }
    return process;
}

/* Copies of libbus in one process have a region each. */
static void add_process(struct status *status, struct status_process process)
{
    for (size_t i = status->processes.count; i-- > 0;) {
        struct status_process *known = &status->processes.items[i];
        if (known->pid != process.pid)
            break;
        if (strcmp(known->id.text, process.id.text) != 0)
            continue;
        known->events += process.events;
        known->lost += process.lost;
        known->state = strcmp(process.state, "running") == 0 ? process.state : known->state;
        for (size_t t = 0; t < process.threads.count; t++)
            *array_push(&known->threads) = process.threads.items[t];
        free(process.threads.items);
        return;
    }
    *array_push(&status->processes) = process;
}

static void read_status(struct status *status, const struct live_bus *live)
{
    struct tbus_control *control = live->bus.control;
    status->bus = live->bus.name;
    status->sites = live_sites(live);
    status->obstacle = live_obstacle(live, &status->sites);
    if (!control)
        return;
    if (live_has_writerd(live))
        read_writerd(&status->writerd, control);
    status->collector = tbus_lease_is_held(&control->collector) ? control->collector.pid : 0;
    status->lost = atomic_load(&control->regionless.lost) + control->evicted.events;
    admin_read_filter(control, &status->filter);
    for (size_t i = 0; i < live->regions.count; i++)
        add_process(status, read_process(live->regions.items[i]));
}

static void print_line(struct output *out, const char *label, const char *text)
{
    if (!*text)
        return;
    output_printf(out, "%-11s", label);
    output_visible(out, text);
    output_char(out, '\n');
}

static void print_bus(struct output *out, const struct status *status)
{
    const struct status_writerd *writerd = &status->writerd;
    print_line(out, "bus", status->bus);
    if (status->obstacle)
        output_printf(out, "recording  no: %s\n", status->obstacle);
    else if (writerd->flight)
        output_printf(out,
                      "recording  to the rings only, until a trigger or 'tracebus snapshot' "
                      "(%" PRIu64 " so far)\n",
                      writerd->snapshots);
    else
        print_line(out, "recording", "yes");
    if (writerd->pid)
        output_printf(out, "writerd    pid %u, mode %s, clock %s, io %s, %s written\n",
                      writerd->pid, writerd->mode, writerd->clock, writerd->io,
                      size_text(writerd->bytes_written).text);
    print_line(out, "folder", writerd->dir);
    if (status->collector)
        output_printf(out, "collector  pid %u\n", status->collector);
    print_line(out, "--enable", status->filter.base);
    print_line(out, "changes", status->filter.live);
    print_line(out, "collecting", status->filter.collect);
    if (status->lost)
        output_printf(out, "lost       %s, of processes that had no room on the bus\n",
                      count_text(status->lost).text);
}

static void print_process(struct output *out, const struct status_process *process)
{
    output_printf(out, "%-10u", process->pid);
    output_pad(out, output_visible(out, process->name), NAME_WIDTH);
    output_printf(out, " %15s %13s  %s, clock %s\n", count_text(process->events).text,
                  count_text(process->lost).text, process->state, process->clock);
    for (size_t i = 0; i < process->threads.count; i++) {
        const struct status_thread *thread = &process->threads.items[i];
        output_printf(out, "  %-10u", thread->tid);
        output_pad(out, output_visible(out, thread->name), NAME_WIDTH - 2);
        output_printf(out, " %15s %13s  ring %.0f%% of %s\n", count_text(thread->events).text,
                      count_text(thread->lost).text, 100 * thread->fill,
                      size_text(thread->ring_size).text);
    }
}

static void print_site(struct output *out, const struct live_site *site)
{
    const char *state = site->enabled == site->processes ? "on" : site->enabled ? "some" : "off";
    output_pad(out, output_visible(out, site->name), SITE_WIDTH);
    output_printf(out, " %-5s %-12s", state, kind_name(site->kind));
    output_visible(out, site->file);
    if (site->line)
        output_printf(out, ":%u", site->line);
    output_char(out, '\n');
}

static void print_text(struct output *out, const struct status *status)
{
    print_bus(out, status);
    if (status->processes.count > 0)
        output_printf(out, "\n%-10s%-*s %15s %13s\n", "PID/TID", NAME_WIDTH, "NAME", "EVENTS",
                      "LOST");
    for (size_t i = 0; i < status->processes.count; i++)
        print_process(out, &status->processes.items[i]);
    if (!status->with_sites || status->sites.list.count == 0)
        return;
    output_printf(out, "\n%-*s %-5s %-12s%s\n", SITE_WIDTH, "SITE", "STATE", "KIND", "SOURCE");
    for (size_t i = 0; i < status->sites.list.count; i++)
        print_site(out, &status->sites.list.items[i]);
}

static void status_free(struct status *status)
{
    for (size_t i = 0; i < status->processes.count; i++)
        free(status->processes.items[i].threads.items);
    free(status->processes.items);
    live_sites_free(&status->sites);
    free(status->obstacle);
}

int status_main(int argc, char **argv)
{
    struct status_settings settings = {0};
    const struct option_group groups[] = {
        {status_options, &settings}, {bus_options, &settings.bus}, {0}};
    if (options_parse(argc, argv, &usage, groups) > 0)
        die(STATUS_USAGE, "status takes no '%s'; name a bus with --bus", argv[0]);
    struct live_bus live;
    live_open(&live, settings.bus, false);
    live_update(&live);
    struct status status = {.with_sites = settings.sites};
    read_status(&status, &live);

    struct output out;
    output_open(&out, "-");
    if (settings.format == FORMAT_JSON)
        status_print_json(&out, &status);
    else if (settings.format == FORMAT_PROMETHEUS)
        status_print_prometheus(&out, &status);
    else
        print_text(&out, &status);
    output_close(&out);
    status_free(&status);
    live_close(&live);
    return STATUS_OK;
}
