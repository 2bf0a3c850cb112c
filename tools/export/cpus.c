#include "tools/export/cpus.h"

#include <string.h>

enum {
    CPU_LIMIT = 1024, /* Perfetto refuses a trace with more */
    HOST_STRIDE = 100,
};

struct cpu {
    uint32_t number;
    int64_t last_switch;
    struct runner *runner; /* NULL while no traced thread is on it */
    char thread_name[TBUS_THREAD_NAME_SIZE];
};

static size_t host_number(struct cpus *cpus, const char *host)
{
    for (size_t i = 0; i < cpus->hosts.count; i++)
        if (strcmp(cpus->hosts.items[i], host) == 0)
            return i;
    *array_push(&cpus->hosts) = host;
    return cpus->hosts.count - 1;
}

/* The second host's CPUs are numbered from 100, and so on. NULL once the numbers have run out. */
static struct cpu *cpu_of(struct cpus *cpus, const struct tbus_event *event)
{
    size_t host = host_number(cpus, event->thread->process->host);
    struct cpu *cpu = map_get(&cpus->by_place, host, (uint64_t)event->cpu);
    if (cpu || cpus->by_number.count == CPU_LIMIT)
        return cpu;
    cpu = xcalloc(1, sizeof *cpu);
    cpu->number = (uint32_t)((host * HOST_STRIDE + (size_t)event->cpu) % CPU_LIMIT);
    while (map_get(&cpus->by_number, cpu->number, 0))
        cpu->number = (cpu->number + 1) % CPU_LIMIT;
    map_put(&cpus->by_place, host, (uint64_t)event->cpu, cpu);
    map_put(&cpus->by_number, cpu->number, 0, cpu);
    if (cpus->by_number.count == CPU_LIMIT)
        say("Perfetto shows %d CPUs at most; export fewer hosts at a time, with --host", CPU_LIMIT);
    return cpu;
}

static void report(struct cpus *cpus, struct cpu *cpu, int64_t ts, bool comes,
                   enum off_cpu_state state)
{
    cpu->last_switch = ts > cpu->last_switch ? ts : cpu->last_switch;
    struct cpu_switch change = {cpu->last_switch, cpu->number, cpu->runner->tid,
                                cpu->thread_name, comes,       state};
    cpus->viewer->switched(cpus->viewer, &change);
}

static void come(struct cpus *cpus, struct cpu *cpu, struct runner *runner, const char *name,
                 int64_t ts)
{
    cpu->runner = runner;
    runner->on = cpu;
    *stpncpy(cpu->thread_name, name, sizeof cpu->thread_name - 1) = '\0';
    report(cpus, cpu, ts, true, OFF_CPU_RUNNABLE);
}

static void go(struct cpus *cpus, struct cpu *cpu, int64_t ts, enum off_cpu_state state)
{
    report(cpus, cpu, ts, false, state);
    cpu->runner->on = NULL;
    cpu->runner = NULL;
}

/* Its switch out is missing, so all that is known is when it last emitted. */
static void evict(struct cpus *cpus, struct cpu *cpu)
{
    if (cpu && cpu->runner)
        go(cpus, cpu, cpu->runner->last_seen, OFF_CPU_BLOCKED);
}

void cpus_switch(struct cpus *cpus, struct runner *runner, const struct tbus_event *event)
{
    struct cpu *cpu = event->cpu < 0 ? NULL : cpu_of(cpus, event);
    if (!cpu)
        return;
    bool comes = event->kind == TBUS_KIND_SWITCH_IN;
    if (comes || runner->on != cpu)
        evict(cpus, runner->on);
    /* A thread whose first switch is out has been running since it was first seen. */
    if (comes || !runner->has_switched) {
        evict(cpus, cpu);
        come(cpus, cpu, runner, event->thread->name, comes ? event->ts : runner->first_seen);
    }
    if (!comes && runner->on)
        go(cpus, cpu, event->ts, event->as.preempted ? OFF_CPU_PREEMPTED : OFF_CPU_BLOCKED);
    runner->has_switched = true;
}

void cpus_release(struct cpus *cpus, struct runner *runner, bool exited)
{
    bool runs_on = !exited && cpus->window_end > runner->last_seen;
    if (runner->on)
        go(cpus, runner->on, runs_on ? cpus->window_end : runner->last_seen,
           exited ? OFF_CPU_ENDED : OFF_CPU_RUNNABLE);
}

void cpus_free(struct cpus *cpus)
{
    map_for_each (entry, &cpus->by_number)
        free(entry->value);
    map_free(&cpus->by_place);
    map_free(&cpus->by_number);
    free(cpus->hosts.items);
}
