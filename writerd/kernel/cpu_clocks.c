#include "writerd/kernel/cpu_clocks.h"

void cpu_clocks_need(struct cpu_clocks *clocks, uint32_t cpu, bool fast, int64_t until)
{
    if (!clocks->fast_watch)
        return;
    struct cpu_clock *clock = array_at(&clocks->cpus, cpu);
    *(fast ? &clock->fast_until : &clock->slow_until) = until;
}

void cpu_clocks_tend(struct cpu_clocks *clocks, struct perf *perf, int64_t now)
{
    for (uint32_t cpu = 0; cpu < clocks->cpus.count; cpu++) {
        struct cpu_clock *clock = &clocks->cpus.items[cpu];
        int wanted = now < clock->slow_until ? clocks->slow_watch : 0;
        wanted = now < clock->fast_until ? clocks->fast_watch : wanted;
        if (wanted == clock->running)
            continue;
        perf_enable(perf, clock->running, cpu, false);
        perf_enable(perf, wanted, cpu, true);
        clock->running = wanted;
    }
}
