#include "writerd/kernel/sample_rates.h"

#include "writerd/kernel/channels.h"

#define COUNTING_INTERVAL (100 * MILLISECOND)
#define BRIEF_RUN (250 * MICROSECOND) /* on average */
#define LONG_RUN MILLISECOND
#define STAYS_FAST (4 * MILLISECOND)   /* after a long run */
#define STAYS_SLOW (500 * MILLISECOND) /* on a CPU, after any run */

enum {
    MANY_BLOCKS = 500, /* in COUNTING_INTERVAL, of all groups */
    MANY_BLOCKS_OF_GROUP = 25,
    SWITCHING_SHARE = 100, /* turning clocks on and off takes about this part of the time */
};

struct sample_group {
    uint64_t blocks;
    int64_t ran; /* in brief runs before those */
    int64_t ran_long_at;
    bool is_hot, is_off;
};

static struct sample_group *group_of(const struct sample_rates *rates,
                                     const struct kernel_task *task)
{
    return map_get(&rates->groups, (uint64_t)task->sample_watches[TAG_CLOCK], 0);
}

bool sample_rates_has_own_clock(const struct sample_rates *rates, const struct kernel_task *task)
{
    const struct sample_group *group = group_of(rates, task);
    return group ? !group->is_off : task->sample_watches[TAG_CLOCK] != 0;
}

static void note_run(struct sample_rates *rates, struct sample_group *group, uint32_t cpu,
                     int64_t length, int64_t now)
{
    if (length < LONG_RUN)
        return;
    group->ran_long_at = now;
    if (group->is_off)
        cpu_clocks_need(&rates->cpu_clocks, cpu, true, now + STAYS_FAST);
}

void sample_rates_count(struct sample_rates *rates, struct kernel_task *task,
                        const struct perf_record *record)
{
    if (!task->sample_watches[TAG_CLOCK] || task->state != RUN_ON_CPU)
        return;
    struct sample_group *group = group_of(rates, task);
    if (!group)
        map_put(&rates->groups, (uint64_t)task->sample_watches[TAG_CLOCK], 0,
                group = xcalloc(1, sizeof *group));
    if (group->is_off)
        cpu_clocks_need(&rates->cpu_clocks, record->cpu, false, record->time + STAYS_SLOW);
    task->ran_since_block += record->time - task->state_since;
    if (record->type == PERF_PREEMPTED) {
        note_run(rates, group, record->cpu, task->ran_since_block, record->time);
        return;
    }
    group->ran += task->ran_since_block < LONG_RUN ? task->ran_since_block : LONG_RUN;
    task->is_hot = group->is_hot;
    group->blocks++;
    rates->blocks++;
    task->ran_since_block = 0;
}

static void find_long_runs(struct sample_rates *rates, const struct switches *switches, int64_t now)
{
    for (uint32_t cpu = 0; cpu < switches->cpus.count; cpu++) {
        const struct kernel_task *task =
            tasks_find(switches->tasks, switches_find_runner(switches, cpu, now), now);
        struct sample_group *group = task ? group_of(rates, task) : NULL;
        if (group && group->is_off)
            cpu_clocks_need(&rates->cpu_clocks, cpu, false, now + STAYS_SLOW);
        if (group && task->state == RUN_ON_CPU)
            note_run(rates, group, cpu, task->ran_since_block + now - task->state_since, now);
    }
}

static void set_clock(struct sample_rates *rates, struct perf *perf, int watch,
                      struct sample_group *group, bool off)
{
    int64_t start = tbus_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    perf_enable(perf, watch, PERF_ALL_CPUS, !off);
    if (!rates->cpu_clocks.fast_watch)
        perf_enable(perf, watch + SLOW_WATCH_OFFSET, PERF_ALL_CPUS, off);
    group->is_off = off;
    rates->may_slow_at += (tbus_clock_ns(CLOCK_THREAD_CPUTIME_ID) - start) * SWITCHING_SHARE;
}

/* Forgets the groups that are not hot, and are on the fast clock. */
static void count_again(struct sample_rates *rates, int64_t now)
{
    uint64_t intervals = (uint64_t)((now - rates->counted_since) / COUNTING_INTERVAL);
    struct map kept = {0};
    map_for_each (entry, &rates->groups) {
        struct sample_group *group = entry->value;
        group->is_hot = rates->blocks >= MANY_BLOCKS * intervals &&
                        group->blocks >= MANY_BLOCKS_OF_GROUP * intervals &&
                        group->ran < (int64_t)group->blocks * BRIEF_RUN;
        group->blocks = 0;
        group->ran = 0;
        if (group->is_hot || group->is_off)
            map_put(&kept, entry->key[0], 0, group);
        else
            free(group);
    }
    map_free(&rates->groups);
    rates->groups = kept;
    rates->blocks = 0;
    rates->counted_since = now;
}

void sample_rates_tend(struct sample_rates *rates, struct perf *perf,
                       const struct switches *switches, int64_t now)
{
    if (now - rates->counted_since >= COUNTING_INTERVAL)
        count_again(rates, now);
    if (rates->groups.count > 0)
        find_long_runs(rates, switches, now);
    cpu_clocks_tend(&rates->cpu_clocks, perf, now);
    if (rates->may_slow_at < now - SECOND)
        rates->may_slow_at = now - SECOND;
    map_for_each (entry, &rates->groups) {
        struct sample_group *group = entry->value;
        bool off = group->is_hot &&
                   (rates->cpu_clocks.fast_watch || now - group->ran_long_at > STAYS_FAST);
        if (off != group->is_off && (!off || now >= rates->may_slow_at))
            set_clock(rates, perf, (int)entry->key[0], group, off);
    }
}

void sample_rates_free(struct sample_rates *rates)
{
    map_for_each (entry, &rates->groups)
        free(entry->value);
    map_free(&rates->groups);
    free(rates->cpu_clocks.cpus.items);
    *rates = (struct sample_rates){0};
}
