#include "writerd/kernel/switches.h"

#include "shm/shm.h"

enum {
    SITE_IN,
    SITE_OUT,
    SITE_OUT_BY,
};

static const struct site_definition sites[] = {
    [SITE_IN] = {.id = TBUS_FIRST_SITE + SITE_IN,
                 .kind = TBUS_KIND_SWITCH_IN,
                 .name = "sched.switch",
                 .file = ""},
    [SITE_OUT] = {.id = TBUS_FIRST_SITE + SITE_OUT,
                  .kind = TBUS_KIND_SWITCH_OUT,
                  .name = "sched.switch",
                  .file = "",
                  .field_count = 1,
                  .fields = {{"preempted", TBUS_TYPE_BOOL}}},
    [SITE_OUT_BY] = {.id = TBUS_FIRST_SITE + SITE_OUT_BY,
                     .kind = TBUS_KIND_SWITCH_OUT,
                     .name = "sched.switch",
                     .file = "",
                     .field_count = 3,
                     .fields = {{"preempted", TBUS_TYPE_BOOL},
                                {"by", TBUS_TYPE_STR},
                                {"by_tid", TBUS_TYPE_U64}}},
};

static bool pack(struct packer *packer, const struct context_switch *held)
{
    const struct site_definition *site = &sites[held->news == PERF_CAME ? SITE_IN
                                                : held->by_tid          ? SITE_OUT_BY
                                                                        : SITE_OUT];
    uint32_t size = (uint32_t)strlen(held->by);
    const uint64_t words[] = {held->news == PERF_PREEMPTED, (uint64_t)size << TBUS_TEXT_SIZE_SHIFT,
                              (uint64_t)held->by_tid};
    return packer_add(packer,
                      &(struct pack_event){(uint64_t)held->time,
                                           tbus_shape_of(site->id, site->fields, site->field_count),
                                           held->cpu, words, held->by, size});
}

static struct batch start_batch(const struct task *task, int64_t time)
{
    const struct traced_thread *thread = task->thread;
    struct batch batch = {.stream = thread->number,
                          .flags = BATCH_MONOTONIC,
                          .thread = thread->number,
                          .tid = thread->tid,
                          .from.written = task->stored,
                          .first_ticks = (uint64_t)time,
                          .last_ticks = (uint64_t)time};
    memcpy(batch.thread_name, thread->name, sizeof batch.thread_name);
    return batch;
}

void switches_store(struct drainer *drainer, uint64_t run, struct task *task)
{
    const struct traced_thread *thread = task->thread;
    const struct source source = {tbus_mix(run ^ thread->process), thread->process, thread->pid,
                                  thread->process_name};
    const struct context_switch *held = task->switches.items;
    size_t count = task->switches.count;
    if (count > 0 && task->stored < task->passed) {
        struct batch batch = start_batch(task, held[0].time);
        batch.loss = TBUS_LOSS_KERNEL;
        batch.to.written = task->stored = task->passed;
        drain_own_batch(drainer, &batch, &source, NULL, 0);
    }
    for (size_t next; (next = task->stored - task->passed) < count;) {
        struct batch batch = start_batch(task, held[next].time);
        packer_start(&drainer->packer, batch.first_ticks);
        while (next < count && pack(&drainer->packer, &held[next]))
            next++;
        packer_finish(&drainer->packer, &batch);
        batch.flags |= task->ended && next == count ? BATCH_LAST : 0;
        task->stored = batch.to.written;
        drain_own_batch(drainer, &batch, &source, sites, ARRAY_SIZE(sites));
    }
}

void switches_store_loss(struct drainer *drainer, uint64_t run, const struct switch_loss *loss)
{
    struct batch batch = {.flags = BATCH_MONOTONIC,
                          .from.dropped = loss->total - loss->count,
                          .to.dropped = loss->total,
                          .loss = TBUS_LOSS_KERNEL,
                          .first_ticks = (uint64_t)loss->time,
                          .last_ticks = (uint64_t)loss->time};
    drain_own_batch(drainer, &batch, &(struct source){run, run, 0, "(kernel)"}, NULL, 0);
}
