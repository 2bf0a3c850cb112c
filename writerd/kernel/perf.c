#include "writerd/kernel/perf.h"

#include <errno.h>
#include <linux/perf_event.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/ticks.h"

enum {
    LARGEST_BUFFER = 2 << 20,
    SMALLEST_BUFFER = 16 << 10,
    ALL_BUFFERS = 32 << 20,
    LARGEST_RECORD = 64,
    FORMAT_LOST = 1 << 4, /* Linux 6.0, and so not in every <linux/perf_event.h> */
};

struct perf_buffer {
    int fd;
    uint32_t cpu;
    struct perf_event_mmap_page *page; /* NULL until mapped */
    size_t mapped;
    uint64_t head, tail;
    struct perf_record next, last;
    /* Losses: by the kernel's records of them, by watches since closed, and as passed on. */
    uint64_t announced, retired, reported;
};

/* A thread needs one for each CPU: the kernel maps no inherited event that roams. */
struct perf_watch {
    int fd;
    struct perf_buffer *buffer;
};

/* What follows the header. Every record then ends in a struct raw_trailer. */
union raw_body {
    struct task_id other;
    struct {
        pid_t pid, parent_pid, tid, parent_tid;
    } life;
    struct {
        struct task_id task;
        char name[TASK_NAME_SIZE];
    } comm;
    struct {
        uint64_t id, count;
    } lost;
};

struct raw_trailer {
    struct task_id task;
    int64_t time;
};

static int open_event(const struct perf *perf, pid_t tid, uint32_t cpu)
{
    struct perf_event_attr attributes = {
        .type = PERF_TYPE_SOFTWARE,
        .size = sizeof attributes,
        .config = PERF_COUNT_SW_DUMMY,
        .sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME,
        .read_format = perf->counts_losses ? FORMAT_LOST : 0,
        .disabled = tid == 0, /* an event on writerd itself only owns the buffer */
        .inherit = tid > 0,
        .exclude_kernel = 1,
        .exclude_hv = 1,
        .comm = 1,
        .comm_exec = 1,
        .task = 1,
        .sample_id_all = 1,
        .context_switch = 1,
        .use_clockid = 1,
        .clockid = CLOCK_MONOTONIC,
    };
    long fd = syscall(SYS_perf_event_open, &attributes, tid, cpu, -1, PERF_FLAG_FD_CLOEXEC);
    return fd < 0 ? -errno : (int)fd;
}

/* Takes the most that the kernel offers and allows. */
static int open_buffer_event(struct perf *perf, uint32_t cpu)
{
    for (;;) {
        int fd = open_event(perf, perf->whole_cpus ? -1 : 0, cpu);
        if (perf->buffers.count > 0)
            return fd;
        if (fd == -EINVAL && perf->counts_losses)
            perf->counts_losses = false;
        else if ((fd == -EACCES || fd == -EPERM) && perf->whole_cpus)
            perf->whole_cpus = false;
        else
            return fd;
    }
}

static void unmap_buffers(struct perf *perf)
{
    for (size_t i = 0; i < perf->buffers.count; i++) {
        struct perf_buffer *buffer = &perf->buffers.items[i];
        if (buffer->page)
            munmap(buffer->page, buffer->mapped);
        buffer->page = NULL;
    }
}

static bool map_buffers(struct perf *perf, size_t size)
{
    for (size_t i = 0; i < perf->buffers.count; i++) {
        struct perf_buffer *buffer = &perf->buffers.items[i];
        buffer->mapped = (size_t)getpagesize() + size;
        void *page = mmap(NULL, buffer->mapped, PROT_READ | PROT_WRITE, MAP_SHARED, buffer->fd, 0);
        if (page == MAP_FAILED) {
            unmap_buffers(perf);
            return false;
        }
        buffer->page = page;
    }
    return true;
}

int perf_open(struct perf *perf, size_t most_descriptors)
{
    *perf = (struct perf){.whole_cpus = true,
                          .counts_losses = true,
                          .time_offset = tbus_time_namespace_offset(),
                          .most_watches = most_descriptors};
    long cpus = sysconf(_SC_NPROCESSORS_CONF);
    for (uint32_t cpu = 0; cpu < cpus; cpu++) {
        int fd = open_buffer_event(perf, cpu);
        if (fd >= 0)
            *array_push(&perf->buffers) = (struct perf_buffer){fd, cpu};
        else if (fd != -ENODEV || cpu == 0) /* a CPU may be offline */
            return fd;
    }
    /* The allowance of locked memory is shared with the user's other programs. */
    for (size_t size = LARGEST_BUFFER; size >= SMALLEST_BUFFER; size /= 2)
        if (size * perf->buffers.count <= ALL_BUFFERS && map_buffers(perf, size))
            return 0;
    return -ENOMEM;
}

int perf_watch(struct perf *perf, pid_t tid)
{
    if (perf->watches.count + perf->buffers.count > perf->most_watches)
        return -EMFILE;
    size_t before = perf->watches.count;
    int error = 0;
    for (size_t i = 0; i < perf->buffers.count && !error; i++) {
        struct perf_buffer *buffer = &perf->buffers.items[i];
        int fd = open_event(perf, tid, buffer->cpu);
        if (fd >= 0)
            *array_push(&perf->watches) = (struct perf_watch){fd, buffer};
        error = fd < 0 ? fd : ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, buffer->fd) ? -errno : 0;
    }
    while (error && perf->watches.count > before)
        close(perf->watches.items[--perf->watches.count].fd);
    return error;
}

/* With those of the events that were inherited from it. */
static uint64_t losses_of(const struct perf *perf, int fd)
{
    uint64_t values[2];
    return perf->counts_losses && read(fd, values, sizeof values) == sizeof values ? values[1] : 0;
}

/* The kernel announces a loss only before its next record, and there may never be one. */
static uint64_t ask_for_losses(const struct perf *perf, const struct perf_buffer *buffer)
{
    uint64_t lost = buffer->retired + losses_of(perf, buffer->fd);
    for (size_t i = 0; i < perf->watches.count; i++)
        if (perf->watches.items[i].buffer == buffer)
            lost += losses_of(perf, perf->watches.items[i].fd);
    return lost;
}

static void copy_out(const struct perf_buffer *buffer, uint64_t position, void *to, size_t size)
{
    const uint8_t *data = (const uint8_t *)buffer->page + buffer->page->data_offset;
    size_t offset = position & (buffer->page->data_size - 1);
    size_t room = buffer->page->data_size - offset, first = size < room ? size : room;
    memcpy(to, data + offset, first);
    memcpy((uint8_t *)to + first, data, size - first);
}

static enum perf_news switch_news(uint16_t misc)
{
    if (!(misc & PERF_RECORD_MISC_SWITCH_OUT))
        return PERF_CAME;
    return misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT ? PERF_PREEMPTED : PERF_BLOCKED;
}

/* Returns false for a type that we have no use for. */
static bool interpret(struct perf_event_header header, const union raw_body *body,
                      struct perf_record *record)
{
    switch (header.type) {
    case PERF_RECORD_SWITCH:
        record->news = switch_news(header.misc);
        return true;
    case PERF_RECORD_SWITCH_CPU_WIDE:
        record->news = switch_news(header.misc);
        record->other = body->other;
        return true;
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
        record->news = header.type == PERF_RECORD_FORK ? PERF_BORN : PERF_EXITED;
        record->task = (struct task_id){body->life.pid, body->life.tid};
        record->other = (struct task_id){body->life.parent_pid, body->life.parent_tid};
        return true;
    case PERF_RECORD_COMM:
        record->news = header.misc & PERF_RECORD_MISC_COMM_EXEC ? PERF_EXECUTED : PERF_RENAMED;
        record->task = body->comm.task;
        memcpy(record->name, body->comm.name, strnlen(body->comm.name, TASK_NAME_SIZE - 1));
        return true;
    case PERF_RECORD_LOST:
        record->news = PERF_LOST;
        record->lost = body->lost.count;
        return true;
    default:
        return false;
    }
}

/* Reads the record at the tail into `next`, and returns its size; or 0 if there is none. */
static size_t peek(const struct perf *perf, struct perf_buffer *buffer)
{
    while (buffer->tail < buffer->head) {
        struct perf_event_header header;
        union raw_body body;
        struct raw_trailer trailer;
        copy_out(buffer, buffer->tail, &header, sizeof header);
        copy_out(buffer, buffer->tail + sizeof header, &body, sizeof body);
        copy_out(buffer, buffer->tail + header.size - sizeof trailer, &trailer, sizeof trailer);
        buffer->next = (struct perf_record){
            .time = trailer.time + perf->time_offset, .cpu = buffer->cpu, .task = trailer.task};
        if (interpret(header, &body, &buffer->next))
            return header.size;
        buffer->tail += header.size;
    }
    return 0;
}

/* A thread that inherited a watch and was given its own is reported by both, back to back. */
static bool is_repeated(const struct perf_record *record, const struct perf_record *last)
{
    return record->news == last->news && record->task.tid == last->task.tid &&
           record->news != PERF_RENAMED && record->news != PERF_EXECUTED;
}

/* Makes `record` tell of the losses, out of `total`, that are news. Returns whether any are. */
static bool describe_loss(struct perf_buffer *buffer, uint64_t total, struct perf_record *record)
{
    if (total <= buffer->reported)
        return false;
    record->news = PERF_LOST;
    record->lost = total - buffer->reported;
    buffer->reported = total;
    return true;
}

/* Returns whether `next`, which is now `last`, is worth passing on. */
static bool pass(struct perf_buffer *buffer, size_t size)
{
    struct perf_record *record = &buffer->next;
    buffer->tail += size;
    bool news = record->news == PERF_LOST
                    ? describe_loss(buffer, buffer->announced += record->lost, record)
                    : !is_repeated(record, &buffer->last);
    buffer->last = *record;
    return news;
}

static void queue(struct perf *perf, struct perf_buffer *buffer, int64_t horizon)
{
    size_t size = peek(perf, buffer);
    if (size > 0 && buffer->next.time <= horizon)
        heap_push(&perf->by_time, (struct heap_entry){buffer->next.time, size, buffer});
}

/* Lets the kernel reuse what has been read. Returns whether it may have run out of room. */
static bool release(struct perf_buffer *buffer)
{
    struct perf_event_mmap_page *page = buffer->page;
    uint64_t released = page->data_tail;
    if (buffer->tail == released)
        return false;
    /* Our reads come first. The partner is the kernel's load in perf_output_begin(). */
    __atomic_store_n(&page->data_tail, buffer->tail, __ATOMIC_SEQ_CST);
    uint64_t head = __atomic_load_n(&page->data_head, __ATOMIC_SEQ_CST);
    return head - released + 2 * LARGEST_RECORD > page->data_size;
}

void perf_read(struct perf *perf, void (*take)(void *context, const struct perf_record *record),
               void *context)
{
    /* If a record is older than this, all that led to it, on any CPU, is behind the heads. */
    int64_t horizon = tbus_monotonic_ns();
    perf->pressed = false;
    for (size_t i = 0; i < perf->buffers.count; i++) {
        struct perf_buffer *buffer = &perf->buffers.items[i];
        /* Acquire: the partner is the kernel's barrier in perf_output_put_handle(). */
        buffer->head = __atomic_load_n(&buffer->page->data_head, __ATOMIC_ACQUIRE);
        perf->pressed |= buffer->head - buffer->tail > buffer->page->data_size / 8;
        queue(perf, buffer, horizon);
    }
    while (perf->by_time.count > 0) {
        size_t size = perf->by_time.items[0].tie;
        struct perf_buffer *buffer = heap_pop(&perf->by_time);
        if (pass(buffer, size))
            take(context, &buffer->last);
        queue(perf, buffer, horizon);
    }
    for (size_t i = 0; i < perf->buffers.count; i++) {
        struct perf_buffer *buffer = &perf->buffers.items[i];
        struct perf_record loss = {.time = buffer->last.time, .cpu = buffer->cpu};
        if (release(buffer) && describe_loss(buffer, ask_for_losses(perf, buffer), &loss))
            take(context, &loss);
    }
}

void perf_tidy(struct perf *perf)
{
    size_t count = perf->watches.count, kept = 0;
    if (count == 0)
        return;
    struct pollfd *polled = xcalloc(count, sizeof *polled);
    for (size_t i = 0; i < count; i++)
        polled[i].fd = perf->watches.items[i].fd;
    poll(polled, count, 0);
    for (size_t i = 0; i < count; i++) {
        struct perf_watch watch = perf->watches.items[i];
        if (polled[i].revents & POLLHUP) {
            watch.buffer->retired += losses_of(perf, watch.fd);
            close(watch.fd);
        } else {
            perf->watches.items[kept++] = watch;
        }
    }
    perf->watches.count = kept;
    free(polled);
}

void perf_close(struct perf *perf)
{
    for (size_t i = 0; i < perf->watches.count; i++)
        close(perf->watches.items[i].fd);
    unmap_buffers(perf);
    for (size_t i = 0; i < perf->buffers.count; i++)
        close(perf->buffers.items[i].fd);
    free(perf->watches.items);
    free(perf->buffers.items);
    free(perf->by_time.items);
}
