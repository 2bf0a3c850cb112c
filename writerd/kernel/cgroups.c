#include "writerd/kernel/cgroups.h"

#include <limits.h>
#include <stdio.h>
#include <xxhash.h>

#define READ_INTERVAL (20 * MILLISECOND)
#define KEPT_UNLIMITED (60 * SECOND)

enum {
    RISES_KEPT = 16,
    MOST_POLLED = 16, /* groups in READ_INTERVAL; more take longer */
};

struct throttle_rise {
    int64_t since, until; /* the readings on either side */
    int64_t amount;
};

struct cpu_cgroup {
    char *path; /* as /proc/PID/cgroup gives it */
    bool is_v1;
    uint64_t parent;
    int64_t quota, period; /* 0 for no limit */
    int64_t limit_read_at;
    int64_t throttled, read_at; /* 0 until it has been read */
    size_t rise_count;
    struct throttle_rise rises[RISES_KEPT];
};

static bool read_file(const struct cpu_cgroup *group, const char *name, char *text, size_t size)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "/sys/fs/cgroup%s%s/%s", group->is_v1 ? "/cpu" : "", group->path,
             name);
    return read_text(path, text, size);
}

static void read_limit(struct cpu_cgroup *group)
{
    char text[64], *rest = text;
    group->quota = 0;
    if (!read_file(group, group->is_v1 ? "cpu.cfs_quota_us" : "cpu.max", text, sizeof text))
        return;
    int64_t quota = strtoll(text, &rest, 10); /* -1 or "max" for none */
    if (quota <= 0 || (group->is_v1 && !read_file(group, "cpu.cfs_period_us", text, sizeof text)))
        return;
    group->quota = quota * MICROSECOND;
    group->period = strtoll(group->is_v1 ? text : rest, NULL, 10) * MICROSECOND;
}

static void read_throttled(struct cpu_cgroup *group)
{
    char text[1024];
    const char *label = group->is_v1 ? "\nthrottled_time " : "\nthrottled_usec ";
    int64_t before = tbus_monotonic_ns();
    const char *line = read_file(group, "cpu.stat", text, sizeof text) ? strstr(text, label) : NULL;
    if (!line) {
        group->quota = group->read_at = 0; /* it has been removed */
        return;
    }
    int64_t throttled = strtoll(line + strlen(label), NULL, 10) * (group->is_v1 ? 1 : MICROSECOND);
    if (group->read_at && throttled > group->throttled)
        group->rises[group->rise_count++ % RISES_KEPT] =
            (struct throttle_rise){.since = group->read_at,
                                   .until = tbus_monotonic_ns(),
                                   .amount = throttled - group->throttled};
    group->throttled = throttled;
    group->read_at = before;
}

/* Reads the limits of the group and of its ancestors, and returns its key. It cuts `path` short. */
static uint64_t follow_path(struct cgroups *cgroups, char *path, bool is_v1, int64_t now)
{
    uint64_t first = 0;
    for (uint64_t *link = &first;;) {
        *link = XXH3_64bits(path, strlen(path)) | 1;
        struct cpu_cgroup *group = map_get(&cgroups->by_key, *link, 0);
        if (!group) {
            group = xcalloc(1, sizeof *group);
            *group = (struct cpu_cgroup){.path = xstrdup(path), .is_v1 = is_v1};
            map_put(&cgroups->by_key, *link, 0, group);
        }
        if (now - group->limit_read_at >= READ_INTERVAL) {
            group->limit_read_at = now;
            read_limit(group);
        }
        if (group->quota)
            read_throttled(group);
        char *slash = strrchr(path, '/');
        if (!slash)
            return first;
        *slash = '\0';
        link = &group->parent;
    }
}

/* A line is ID:CONTROLLERS:PATH. Version 1 lists "cpu" among them, and version 2 lists none. */
static char *find_path(char *text, bool *is_v1)
{
    char *path = NULL;
    for (char *line; (line = strsep(&text, "\n"));) {
        strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        if (!line)
            continue;
        path = *controllers ? path : line;
        for (const char *name; (name = strsep(&controllers, ","));)
            if ((*is_v1 = strcmp(name, "cpu") == 0))
                return line;
    }
    return path;
}

void cgroups_follow(struct cgroups *cgroups, struct kernel_process *process)
{
    int64_t now = tbus_monotonic_ns();
    char text[4096];
    if (now - process->cgroup_read_at < READ_INTERVAL)
        return;
    process->cgroup_read_at = now;
    bool is_v1 = false;
    char *path = read_text(procfs_path(process->pid, "cgroup").text, text, sizeof text)
                     ? find_path(text, &is_v1)
                     : NULL;
    if (path)
        process->cgroup = follow_path(cgroups, path + (strcmp(path, "/") == 0), is_v1, now);
}

static void free_group(struct cpu_cgroup *group)
{
    free(group->path);
    free(group);
}

void cgroups_poll(struct cgroups *cgroups, int64_t now)
{
    if (now < cgroups->poll_at)
        return;
    int64_t polled = 0;
    uint64_t stale = 0;
    map_for_each (entry, &cgroups->by_key) {
        struct cpu_cgroup *group = entry->value;
        polled += group->quota > 0;
        if (group->quota)
            read_throttled(group);
        else if (now - group->limit_read_at > KEPT_UNLIMITED)
            stale = entry->key[0];
    }
    if (stale)
        free_group(map_remove(&cgroups->by_key, stale, 0));
    cgroups->poll_at = now + READ_INTERVAL * (1 + polled / MOST_POLLED);
}

static int64_t throttled_during(struct cpu_cgroup *group, const struct queue_wait *wait)
{
    int64_t end = wait->until + wait->error, sum = 0;
    if (group->read_at < end)
        read_throttled(group);
    for (size_t i = 0; i < RISES_KEPT && i < group->rise_count; i++) {
        const struct throttle_rise *rise = &group->rises[i];
        if (rise->since <= end && (rise->since >= wait->since || rise->until >= wait->until))
            sum += rise->amount;
    }
    return sum;
}

int64_t cgroups_explain(struct cgroups *cgroups, struct journal *journal, struct kernel_task *task,
                        const struct queue_wait *wait)
{
    const struct cpu_cgroup *worst = NULL;
    int64_t most = 0, waited = wait->until - wait->since;
    for (struct cpu_cgroup *group = map_get(&cgroups->by_key, task->process->cgroup, 0); group;
         group = map_get(&cgroups->by_key, group->parent, 0)) {
        int64_t throttled = group->quota ? throttled_during(group, wait) : 0;
        if (throttled > most) {
            most = throttled;
            worst = group;
        }
    }
    if (!worst)
        return 0;
    most = most < waited ? most : waited; /* the counter is a sum over CPUs */
    journal_add(journal, &task->journal, EVIDENCE_THROTTLE, wait->until - 1, wait->cpu,
                (const struct journal_value[]){value_time(waited), value_time(most),
                                               value_text(worst->path[0] ? worst->path : "/"),
                                               value_time(worst->quota),
                                               value_time(worst->period)});
    return most;
}

void cgroups_free(struct cgroups *cgroups)
{
    map_for_each (entry, &cgroups->by_key)
        free_group(entry->value);
    map_free(&cgroups->by_key);
}
