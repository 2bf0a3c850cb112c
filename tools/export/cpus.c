#include "tools/export/cpus.h"

#include <string.h>

#include "common/message.h"

enum {
    CPU_LIMIT = 1024, /* Perfetto refuses a trace with more */
    HOST_STRIDE = 100,
};

struct cpu {
    uint32_t number;
    int64_t last_switch;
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
static struct cpu *cpu_of(struct cpus *cpus, const struct cpu_change *change)
{
    size_t host = host_number(cpus, change->thread->info.process->host);
    struct cpu *cpu = map_get(&cpus->by_place, host, (uint64_t)change->cpu);
    if (cpu || cpus->by_number.count == CPU_LIMIT)
        return cpu;
    cpu = xcalloc(1, sizeof *cpu);
    cpu->number = (uint32_t)((host * HOST_STRIDE + (size_t)change->cpu) % CPU_LIMIT);
    while (map_get(&cpus->by_number, cpu->number, 0))
        cpu->number = (cpu->number + 1) % CPU_LIMIT;
    map_put(&cpus->by_place, host, (uint64_t)change->cpu, cpu);
    map_put(&cpus->by_number, cpu->number, 0, cpu);
    if (cpus->by_number.count == CPU_LIMIT)
        say("Perfetto shows %d CPUs at most; export fewer hosts at a time, with --host", CPU_LIMIT);
    return cpu;
}

void cpus_draw(struct cpus *cpus, const struct cpu_change *change, uint32_t tid)
{
    struct cpu *cpu = cpu_of(cpus, change);
    if (!cpu)
        return;
    if (change->type == CPU_ENTERED)
        *stpncpy(cpu->thread_name, change->thread->info.name, sizeof cpu->thread_name - 1) = '\0';
    cpu->last_switch = change->ts > cpu->last_switch ? change->ts : cpu->last_switch;
    cpus->viewer->switched(cpus->viewer, &(struct cpu_switch){.type = change->type,
                                                              .ts = cpu->last_switch,
                                                              .cpu = cpu->number,
                                                              .tid = tid,
                                                              .thread_name = cpu->thread_name});
}

void cpus_free(struct cpus *cpus)
{
    map_for_each (entry, &cpus->by_number)
        free(entry->value);
    map_free(&cpus->by_place);
    map_free(&cpus->by_number);
    free(cpus->hosts.items);
}
