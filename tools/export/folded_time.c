/*
 * Folded stacks of where threads spent their time, from the kernel's evidence. Time on a CPU is
 * estimated from samples. Time off it is measured, and has a stack if the wait was long enough for
 * writerd to take one.
 */
#include "libanalysis/spans.h"
#include "tools/export/folded_stacks.h"
#include "tools/export/formats.h"
#include "tools/export/samples.h"

struct time_folder {
    struct input *input;
    struct flame *root;
    struct sample_reader names;
    struct loss_summary losses;
    bool on_cpu;
    bool any_sample, any_switch;
};

/* Where a thread's stacks start. With a filter of names, NULL outside the spans that it selects. */
static struct flame *base_of(struct time_folder *folder, const struct tbus_thread *thread,
                             const struct span *inside)
{
    if (input_selects_all(folder->input))
        return flame_child(folder->root, thread->process->name);
    return inside ? flame_child(flame_child(folder->root, thread->process->name),
                                inside->site->info.name)
                  : NULL;
}

static void fold_sample(void *context, const struct tbus_event *event, const struct span *inside)
{
    struct time_folder *folder = context;
    if (event->kind == TBUS_KIND_LOST)
        loss_summary_add(&folder->losses, event);
    if (!folder->on_cpu || !event->site->evidence || evidence_site_of(event) != EVIDENCE_SAMPLE)
        return;
    folder->any_sample = true;
    struct flame *base = base_of(folder, event->thread, inside);
    if (base)
        flame_descend(base, sample_stack(&folder->names, folder->input, event))->weight +=
            tbus_event_field(event, SAMPLE_FIELD_PERIOD).number.u64;
}

/* NULL for a state in which the thread is not known to be off the CPU. */
static const char *name_of_state(struct time_folder *folder, const struct thread_interval *interval)
{
    const char *reason = interval->wait ? evidence_waits[interval->wait->kind] : "";
    switch (interval->state) {
    case THREAD_BLOCKED:
        return bracketed_name(&folder->names, "blocked", reason, strlen(reason));
    case THREAD_RUNNABLE:
        return "[waiting for a CPU]";
    case THREAD_STALLED:
        return "[stalled by tracing]";
    case THREAD_LOST:
        return interval->events_lost ? "[events lost]" : "[switches lost]";
    case THREAD_UNRECORDED:
    case THREAD_RUNNING:
        break;
    }
    return NULL;
}

static void fold_interval(void *context, const struct thread_interval *interval,
                          const struct span *inside)
{
    struct time_folder *folder = context;
    const char *state = name_of_state(folder, interval);
    struct flame *flame = state ? base_of(folder, &interval->thread->info, inside) : NULL;
    folder->any_switch |= interval->state != THREAD_UNRECORDED;
    if (flame && interval->wait)
        flame = flame_descend(flame, &interval->wait->stack);
    if (flame)
        flame_child(flame, state)->weight += (uint64_t)(interval->end - interval->start);
}

void export_folded_time(struct input *input, struct output *out, bool on_cpu, bool off_cpu)
{
    struct time_folder folder = {.input = input, .root = flame_new("", 0, 0), .on_cpu = on_cpu};
    spans_run(input, &(struct span_consumer){.context = &folder,
                                             .event = fold_sample,
                                             .interval = off_cpu ? fold_interval : NULL,
                                             .hears_all_evidence = true});
    if (on_cpu && !folder.any_sample)
        say("the trace has no CPU samples; record with --causes, as a user who may use perf");
    else if (off_cpu && !folder.any_switch)
        say("the trace has no context switches; record with --causes");
    else if (folder.root->children.count == 0)
        say("no such time was recorded; --name must select spans that begin and end on a thread");
    say_losses(&folder.losses, tbus_reader_totals(input_reader(input))->clock,
               "time may be missing, or under the wrong span");
    flame_write(folder.root, out);
    sample_reader_free(&folder.names);
}
