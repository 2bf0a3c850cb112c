#include "writerd/modes/deaths.h"

#include <stdio.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "shm/survey.h"
#include "writerd/modes/exit_reason.h"

#define FIRST_TRIGGER_PAUSE (60 * SECOND)
#define LONGEST_TRIGGER_PAUSE (3600 * SECOND)

enum {
    MOST_DEAD = 1024,
    MOST_DEAD_BYTES = 256 << 20,
    EXITS_AT_ONCE = 64,
};

void deaths_start(struct deaths *deaths)
{
    *deaths = (struct deaths){epoll_create1(EPOLL_CLOEXEC), .trigger_pause = FIRST_TRIGGER_PAUSE};
}

void deaths_stop(struct deaths *deaths)
{
    close(deaths->exits_fd);
}

static void watch(const struct deaths *deaths, struct producer *producer)
{
    producer->watched = true;
    producer->pidfd = producer->view.shared ? exit_reason_watch(&producer->view.header) : -1;
    if (producer->pidfd >= 0)
        epoll_ctl(deaths->exits_fd, EPOLL_CTL_ADD, producer->pidfd,
                  &(struct epoll_event){EPOLLIN | EPOLLONESHOT, {.ptr = producer}});
}

/* The producer set's own probes come too late for the busy rings of the survivors. */
static void probe_exited(const struct deaths *deaths)
{
    struct epoll_event exits[EXITS_AT_ONCE];
    for (int i = epoll_wait(deaths->exits_fd, exits, EXITS_AT_ONCE, 0); i-- > 0;) {
        producer_probe(exits[i].data.ptr);
        producer_find_rings(exits[i].data.ptr);
    }
}

/* A forked child that may have crashed, or may be one of thousands of helpers. */
static bool is_rate_limited(struct deaths *deaths)
{
    int64_t now = tbus_monotonic_ns();
    if (now < deaths->next_trigger_at)
        return true;
    if (now > deaths->next_trigger_at + deaths->trigger_pause)
        deaths->trigger_pause = FIRST_TRIGGER_PAUSE;
    else if (deaths->trigger_pause < LONGEST_TRIGGER_PAUSE)
        deaths->trigger_pause *= 2;
    deaths->next_trigger_at = now + deaths->trigger_pause;
    return false;
}

static bool is_crash(struct deaths *deaths, const struct producer *producer,
                     struct exit_reason reason)
{
    if (reason.kind == EXIT_BY_EXEC || (reason.kind == EXIT_BY_STATUS && reason.number == 0))
        return false;
    return reason.kind == EXIT_BY_SIGNAL || !(producer->view.header.flags & TBUS_REGION_FORKED) ||
           !is_rate_limited(deaths);
}

static void describe(char *text, size_t size, const struct source *source,
                     struct exit_reason reason)
{
    int used = snprintf(text, size, "%s (pid %u) ", source->name, source->pid);
    text += used;
    size -= (size_t)used;
    if (reason.kind == EXIT_BY_SIGNAL)
        snprintf(text, size, "died of signal %d (%s)", reason.number, strsignal(reason.number));
    else if (reason.kind == EXIT_BY_STATUS)
        snprintf(text, size, "died by _exit(%d)", reason.number);
    else
        snprintf(text, size, "died without exiting cleanly");
}

/* A helper that emitted ten events need not hold megabytes until the next snapshot. */
static void free_unused_records(const struct producer *producer)
{
    uintptr_t page = (uintptr_t)getpagesize();
    for (size_t i = FIRST_RING_STREAM; i < producer->streams.count; i++) {
        const struct ring_cursor *cursor = &producer->streams.items[i]->cursor;
        if (!cursor->map.ring || atomic_load(&cursor->map.ring->oldest) > 0)
            continue;
        uint64_t head = cursor_head(cursor), chunk = tbus_chunk_records(cursor->map.capacity),
                 length;
        for (uint64_t at = head; at < TBUS_RING_SLOTS * chunk; at += chunk - at % chunk) {
            const struct tbus_record *block = tbus_ring_block(&cursor->map, at, &length);
            if (at % chunk >= length)
                continue;
            uintptr_t start = roundup((uintptr_t)&block[at % chunk], page);
            uintptr_t end = (uintptr_t)&block[length] & ~(page - 1);
            if (start < end)
                madvise((void *)start, end - start, MADV_REMOVE);
        }
    }
}

static void free_dead_memory(struct producer *producer)
{
    struct stat file;
    free_unused_records(producer);
    tbus_trim_leftover(producer->view.fd);
    producer->dead_bytes = 1 + (fstat(producer->view.fd, &file) == 0 ? file.st_blocks * 512 : 0);
    if (producer->pidfd >= 0)
        close(producer->pidfd);
    producer->pidfd = -1;
}

void deaths_review(struct deaths *deaths, struct producer_set *producers,
                   void (*crashed)(void *context, const char *how), void *context)
{
    probe_exited(deaths);
    for (size_t i = 0; i < producers->all.count; i++) {
        struct producer *producer = producers->all.items[i];
        if (!producer->watched)
            watch(deaths, producer);
        if (!producer->dead || producer->dead_bytes)
            continue;
        if (producer->wrecked || !atomic_load(&producer->view.shared->closed)) {
            struct exit_reason reason = exit_reason_of(&producer->view.header, producer->pidfd);
            char how[sizeof producer->view.header.name + 128];
            describe(how, sizeof how, &producer->source, reason);
            if (is_crash(deaths, producer, reason))
                crashed(context, how);
            else if (!producer->wrecked)
                atomic_store(&producer->view.shared->closed,
                             1); /* for a successor, who could not tell */
        }
        free_dead_memory(producer);
        deaths->grew = true;
    }
}

void deaths_trim(struct deaths *deaths, struct producer_set *producers, int control_fd,
                 const struct tbus_cgroup *cgroup)
{
    if (!deaths->grew)
        return;
    struct tbus_leftover_cap held = {0};
    for (size_t i = 0; i < producers->all.count; i++) {
        held.bytes += (uint64_t)producers->all.items[i]->dead_bytes;
        held.regions += producers->all.items[i]->dead_bytes > 0;
    }
    uint64_t share = tbus_memory_cap(cgroup, TBUS_FOR_LEFTOVER);
    struct tbus_leftover_cap cap = {MIN(share, MOST_DEAD_BYTES),
                                    MIN(MOST_DEAD, producers->most / 2)};
    bool crowded = held.regions > 1 && (held.regions > cap.regions || held.bytes > cap.bytes);
    /* Each sweep looks at all of them, so it makes room for a few more. */
    cap.bytes -= cap.bytes / 16;
    cap.regions -= cap.regions / 16;
    deaths->grew = crowded && !producer_set_evict(producers, control_fd, cap);
}
