/*
 * Holds the segments against each thread's own count: checker LEDGER DRAINED [SNAPSHOTS COLLECTED].
 * It shares nothing with libbus or writerd. It prints its totals as JSON, or the first discrepancy
 * and exits with 1. The three folders are those of draining writerds, flight recorders and
 * collects.
 */
#include <glob.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "common/alloc.h"
#include "libsegment/codec.h"
#include "tests/torture/ledger.h"

enum {
    MAX_PID = 1 << 22,
    MAX_WINDOWS = 64,
    WINDOW_LENGTH = 5000000,
};

struct progress {
    uint64_t next;  /* events so far, stored or counted */
    uint64_t least; /* that the next stored event may be numbered */
    int64_t ts;
};

/* Losses that name a process but no thread must cover what its threads are short of. */
struct pool {
    uint64_t lost, short_of, interrupted;
};

/* What a full read finds between two times. */
struct window {
    int64_t from, to;
    uint64_t events, losses;
};

/* A collect stores a stretch from the middle of what another folder counts in one later loss. */
static bool with_collects;
static struct ledger *ledger;
static struct progress *progress;
static struct pool *pools;

static uint32_t account_of(const struct tbus_thread *thread)
{
    char *end;
    unsigned long number = strtoul(thread->name, &end, 10);
    if (end == thread->name || *end || number >= ledger->count ||
        ledger->accounts[number].pid != thread->process->pid)
        errx(1, "misattributed: process %u has no thread '%s'", thread->process->pid, thread->name);
    return (uint32_t)number;
}

static bool has_its_contents(const struct tbus_event *event, uint64_t seal)
{
    if (tbus_event_field(event, 1).number.u64 != seal)
        return false;
    if (strcmp(event->site->name, "w") == 0)
        return true;
    char text[MAX_TEXT];
    size_t size = text_of(seal, text);
    if (event->site->field_count == 2)
        return size == 0;
    struct tbus_field_value found = tbus_event_field(event, 2);
    return found.size == size && memcmp(found.data, text, size) == 0;
}

static void check_event(const struct tbus_event *event)
{
    uint32_t account = account_of(event->thread);
    struct progress *at = &progress[account];
    uint64_t n = tbus_event_field(event, 0).number.u64;
    if (!has_its_contents(event, seal_of(account, n)))
        errx(1, "torn: event %" PRIu64 " of thread %u", n, account);
    if (with_collects ? n < at->least : n != at->next)
        errx(1, "%s: thread %u has event %" PRIu64 " where %" PRIu64 " is due",
             n < at->next ? "doubled or reordered" : "missing", account, n, at->next);
    if (event->ts < at->ts)
        errx(1, "backwards: event %" PRIu64 " of thread %u", n, account);
    *at = (struct progress){at->next + 1, n + 1, event->ts};
}

static void check_loss(const struct tbus_event *event)
{
    const struct tbus_thread *thread = event->thread;
    enum tbus_loss reason = event->as.lost.reason;
    /* Between two collects there is a gap, which may span several threads of a ring. */
    if (reason == TBUS_LOSS_CORRUPT || (reason == TBUS_LOSS_MISSING && !with_collects))
        errx(1, "missing: a loss with reason %d in thread '%s'", event->as.lost.reason,
             thread->name);
    if (thread->number == 0 || reason == TBUS_LOSS_MISSING)
        pools[thread->process->pid % MAX_PID].lost += event->as.lost.count;
    else
        progress[account_of(thread)].next += event->as.lost.count;
}

static void settle_accounts(void)
{
    for (uint32_t i = 0; i < ledger->count; i++) {
        const struct account *account = &ledger->accounts[i];
        uint64_t emitted = account->emitted, found = progress[i].next;
        /* The event that death interrupted may be there too. */
        if (found > emitted + !account->finished)
            errx(1, "doubled: thread %u emitted %" PRIu64 ", not %" PRIu64, i, emitted, found);
        struct pool *pool = &pools[account->pid % MAX_PID];
        pool->short_of += found < emitted ? emitted - found : 0;
        pool->interrupted += found <= emitted && !account->finished;
    }
    /* What a process does not report itself must have been evicted, and counted for the bus. */
    struct pool *bus = &pools[0];
    for (uint32_t pid = MAX_PID; pid-- > 0;) {
        const struct pool *pool = &pools[pid];
        if (pool != bus && pool->lost < pool->short_of) {
            bus->short_of += pool->short_of - pool->lost;
            bus->interrupted += pool->interrupted;
        } else if (pool->lost < pool->short_of ||
                   /* An eviction does not know what a collect has stored elsewhere. */
                   (pool->lost > pool->short_of + pool->interrupted &&
                    !(with_collects && pool == bus))) {
            errx(1, "missing: process %u lacks %" PRIu64 " events, and reports %" PRIu64, pid,
                 pool->short_of, pool->lost);
        }
    }
}

/* The reader hides an event that is stored twice, so these are counted block by block. */
static uint64_t count_stored(const char *path)
{
    int fd = open(path, O_RDONLY);
    size_t size = (size_t)lseek(fd, 0, SEEK_END);
    uint8_t *data = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (data == MAP_FAILED)
        err(2, "%s", path);
    uint64_t stored = 0;
    struct block block;
    for (size_t at = sizeof(struct segment_header); at < size; at += block.size) {
        struct batch batch;
        if (!block_check(data + at, size - at, &block))
            errx(1, "damaged: %s at %zu", path, at);
        /* Of the batches that hold events, only writerd's notices end their stream. */
        if (block.type == BLOCK_EVENTS && decode_batch(&block.payload, &batch) && !batch.loss &&
            !(batch.flags & (BATCH_LAST | BATCH_EVIDENCE)))
            stored += batch.to.written - batch.from.written;
    }
    munmap(data, size);
    close(fd);
    return stored;
}

static void check_stored_once(const char *folder, uint64_t events)
{
    char *pattern = xasprintf("%s/*" SEGMENT_SUFFIX, folder);
    glob_t files = {0};
    glob(pattern, 0, NULL, &files);
    uint64_t stored = 0;
    for (size_t i = 0; i < files.gl_pathc; i++)
        stored += count_stored(files.gl_pathv[i]);
    if (stored != events)
        errx(1, "doubled: the blocks hold %" PRIu64 " events for %" PRIu64, stored, events);
    globfree(&files);
    free(pattern);
}

static void complain(void *context, const char *message)
{
    errx(1, "damaged: %s", message);
}

static struct tbus_reader *open_reader(char **folders, size_t count)
{
    struct tbus_reader *reader;
    const struct tbus_reader_options options = {sizeof options, complain};
    if (tbus_reader_open(&reader, (const char *const *)folders, count, &options) != 0)
        errx(1, "cannot read %s", folders[0]);
    return reader;
}

static struct tbus_reader_totals check_accounts(char **folders, size_t count)
{
    progress = xcalloc(MAX_ACCOUNTS, sizeof *progress);
    pools = xcalloc(MAX_PID, sizeof *pools);
    struct tbus_reader *reader = open_reader(folders, count);
    for (const struct tbus_event *event; (event = tbus_reader_next(reader));) {
        if (event->kind == TBUS_KIND_LOST)
            check_loss(event);
        else if (!event->site->notice)
            check_event(event);
    }
    struct tbus_reader_totals totals = *tbus_reader_totals(reader);
    tbus_reader_close(reader);
    settle_accounts();
    free(progress);
    free(pools);
    return totals;
}

static void count_in_window(struct window *window, const struct tbus_event *event)
{
    bool is_loss = event->kind == TBUS_KIND_LOST;
    if (event->ts < window->from || (is_loss ? event->as.lost.start : event->ts) > window->to)
        return;
    /* A window cannot know of the gaps that flight recorders have filled. */
    if (!is_loss)
        window->events++;
    else if (event->as.lost.reason != TBUS_LOSS_MISSING)
        window->losses++;
}

/* Returns how many events the folder holds. */
static uint64_t check_windows(char *folder, uint64_t expected_events)
{
    struct window windows[MAX_WINDOWS];
    size_t count = 0;
    uint64_t seen = 0, stride = expected_events / (MAX_WINDOWS / 4) + 1;
    struct tbus_reader *reader = open_reader(&folder, 1);
    for (const struct tbus_event *event; (event = tbus_reader_next(reader));) {
        if (seen++ % stride == 0 && count < MAX_WINDOWS)
            windows[count++] = (struct window){event->ts + 1, event->ts + WINDOW_LENGTH};
        for (size_t i = 0; i < count; i++)
            count_in_window(&windows[i], event);
    }
    uint64_t events = tbus_reader_totals(reader)->events;
    tbus_reader_close(reader);

    for (const struct window *whole = windows; whole < windows + count; whole++) {
        struct window part = {whole->from, whole->to};
        reader = open_reader(&folder, 1);
        tbus_reader_window(reader, part.from, part.to);
        for (const struct tbus_event *event; (event = tbus_reader_next(reader));)
            count_in_window(&part, event);
        tbus_reader_close(reader);
        if (part.events != whole->events || part.losses < whole->losses)
            errx(1,
                 "hidden: the window from %" PRId64 " has %" PRIu64 " of %" PRIu64
                 " events, and %" PRIu64 " of %" PRIu64 " losses",
                 part.from, part.events, whole->events, part.losses, whole->losses);
    }
    return events;
}

int main(int argc, char **argv)
{
    if (argc != 3 && argc != 5)
        errx(2, "usage: checker LEDGER DRAINED [SNAPSHOTS COLLECTED]");
    ledger = ledger_map(argv[1]);
    struct tbus_reader_totals totals = check_accounts(argv + 2, argc == 5 ? 2 : 1);
    with_collects = argc == 5;
    if (with_collects)
        check_accounts(argv + 2, 3);
    check_stored_once(argv[2], check_windows(argv[2], totals.events));
    printf("{\"threads\": %u, \"segments\": %" PRIu64 ", \"stored\": %" PRIu64
           ", \"lost\": %" PRIu64 "}\n",
           ledger->count, totals.segments, totals.events, totals.lost);
    return 0;
}
