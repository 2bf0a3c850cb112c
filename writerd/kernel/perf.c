#include "writerd/kernel/perf.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/ticks.h"

enum {
    SMALLEST_BUFFER = 16 << 10,
    CHANNEL_LIMIT = 64 << 20, /* over all CPUs */
    LARGEST_RECORD = 64 << 10,
    FORMAT_LOST = 1 << 4, /* Linux 6.0, and so not in every <linux/perf_event.h> */
};

struct perf_buffer {
    int fd;
    uint32_t cpu, channel;
    struct perf_event_mmap_page *page; /* NULL until mapped */
    size_t mapped;
    uint64_t head, tail;
    size_t largest; /* of its records so far, or of those that its watches ask for */
    enum perf_record_type last_type;
    pid_t last_tid;
    int64_t last_time;
    /* Losses: by the kernel's records of them, by descriptors since closed, and as passed on. */
    uint64_t announced, retired, reported;
};

/* A thread's watch needs one for each CPU: the kernel maps no inherited event that roams. */
struct perf_descriptor {
    int fd; /* -1 once it is closed */
    int watch;
    uint32_t tag;
    uint64_t id;
    uint64_t sample_type;
    size_t register_count;
    struct perf_buffer *buffer;
};

/* What follows the header of a record that is no sample. It ends in a struct raw_trailer. */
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
        struct task_id task;
        uint64_t start, size, offset, device, inode, generation, flags;
        char path[1];
    } mapping;
    struct {
        uint64_t id, count;
    } lost;
};

struct raw_trailer {
    struct task_id task;
    int64_t time;
    uint64_t id;
};

struct raw_sample {
    uint64_t id;
    struct task_id task;
    int64_t time;
    uint64_t rest[];
};

static int open_event(const struct perf *perf, struct perf_event_attr attributes, pid_t tid,
                      uint32_t cpu)
{
    attributes.size = sizeof attributes;
    attributes.sample_type |= PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME;
    attributes.read_format = perf->counts_losses ? FORMAT_LOST : 0;
    attributes.inherit = tid > 0;
    attributes.sample_id_all = 1;
    attributes.use_clockid = 1;
    attributes.clockid = CLOCK_MONOTONIC;
    long fd = syscall(SYS_perf_event_open, &attributes, tid, cpu, -1, PERF_FLAG_FD_CLOEXEC);
    return fd < 0 ? -errno : (int)fd;
}

/* An event on writerd itself that never fires, and only owns the buffer. */
static int add_buffer(struct perf *perf, uint32_t cpu, uint32_t channel)
{
    const struct perf_event_attr owner = {.type = PERF_TYPE_SOFTWARE,
                                          .config = PERF_COUNT_SW_DUMMY,
                                          .disabled = 1,
                                          .exclude_kernel = 1,
                                          .exclude_hv = 1};
    int fd = open_event(perf, owner, 0, cpu);
    if (fd == -EINVAL && perf->counts_losses) {
        perf->counts_losses = false;
        fd = open_event(perf, owner, 0, cpu);
    }
    if (fd < 0)
        return fd;
    *array_push(&perf->buffers) = (struct perf_buffer){
        .fd = fd, .cpu = cpu, .channel = channel, .last_time = tbus_monotonic_ns()};
    return 0;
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

static bool map_buffers(struct perf *perf)
{
    for (size_t i = 0; i < perf->buffers.count; i++) {
        struct perf_buffer *buffer = &perf->buffers.items[i];
        buffer->mapped = (size_t)getpagesize() + perf->buffer_sizes[buffer->channel];
        void *page = mmap(NULL, buffer->mapped, PROT_READ | PROT_WRITE, MAP_SHARED, buffer->fd, 0);
        if (page == MAP_FAILED) {
            unmap_buffers(perf);
            return false;
        }
        buffer->page = page;
    }
    return true;
}

/* The first channel keeps a useful size to the last. Returns false if none can shrink. */
static bool halve_buffers(struct perf *perf)
{
    bool has_shrunk = false;
    for (size_t channel = 0; channel < PERF_MAX_CHANNELS; channel++) {
        if (perf->buffer_sizes[channel] > (size_t)(channel ? getpagesize() : SMALLEST_BUFFER)) {
            perf->buffer_sizes[channel] /= 2;
            has_shrunk = true;
        }
    }
    return has_shrunk;
}

int perf_open(struct perf *perf, const size_t sizes[PERF_MAX_CHANNELS], size_t most_descriptors)
{
    *perf = (struct perf){.cpus = cpus_online(),
                          .counts_losses = true,
                          .time_offset = tbus_time_namespace_offset(),
                          .most_descriptors = most_descriptors,
                          .unwrapped = xrealloc(NULL, LARGEST_RECORD, 1)};
    for (uint32_t channel = 0; channel < PERF_MAX_CHANNELS && sizes[channel]; channel++) {
        size_t size = sizes[channel];
        while (size * perf->cpus.online.count > CHANNEL_LIMIT)
            size /= 2;
        perf->buffer_sizes[channel] = size;
        for (size_t i = 0; i < perf->cpus.online.count; i++) {
            int error = add_buffer(perf, perf->cpus.online.items[i].number, channel);
            if (error)
                return error;
        }
    }
    /* The allowance of locked memory is shared with the user's other programs. */
    while (!map_buffers(perf)) {
        if (!halve_buffers(perf))
            return -ENOMEM;
    }
    return 0;
}

static int add_descriptor(struct perf *perf, const struct perf_watch *watch,
                          struct perf_buffer *buffer)
{
    struct perf_event_attr attributes = watch->attributes;
    attributes.disabled |= watch->filter != NULL; /* until the filter is in place */
    int fd = open_event(perf, attributes, watch->tid, buffer->cpu);
    if (fd < 0)
        return fd == -ENODEV ? 0 : fd; /* the CPU has gone offline */
    struct perf_descriptor descriptor = {
        .fd = fd,
        .watch = perf->watches_made,
        .tag = watch->tag,
        .sample_type = attributes.sample_type,
        .register_count = (size_t)__builtin_popcountll(attributes.sample_regs_user),
        .buffer = buffer};
    if (ioctl(fd, PERF_EVENT_IOC_ID, &descriptor.id) ||
        ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, buffer->fd) ||
        (watch->filter && ioctl(fd, PERF_EVENT_IOC_SET_FILTER, watch->filter)) ||
        (attributes.disabled > watch->attributes.disabled && ioctl(fd, PERF_EVENT_IOC_ENABLE, 0))) {
        int error = -errno;
        close(fd);
        return error;
    }
    struct perf_descriptor *added = xmemdup(&descriptor, sizeof descriptor);
    *array_push(&perf->descriptors) = added;
    map_put(&perf->by_id, added->id, 0, added);
    if (buffer->largest < attributes.sample_stack_user)
        buffer->largest = attributes.sample_stack_user;
    return 0;
}

int perf_add(struct perf *perf, const struct perf_watch *watch)
{
    if (perf->descriptors.count + perf->cpus.online.count > perf->most_descriptors)
        return -EMFILE;
    perf->watches_made++;
    for (size_t i = 0; i < perf->buffers.count; i++) {
        struct perf_buffer *buffer = &perf->buffers.items[i];
        int error = buffer->channel == watch->channel ? add_descriptor(perf, watch, buffer) : 0;
        if (error) {
            perf_remove(perf, perf->watches_made);
            return error;
        }
    }
    return perf->watches_made;
}

void perf_enable(struct perf *perf, int watch, uint32_t cpu, bool enabled)
{
    for (size_t i = 0; i < perf->descriptors.count; i++) {
        const struct perf_descriptor *descriptor = perf->descriptors.items[i];
        if (descriptor->watch == watch && (cpu == PERF_ALL_CPUS || descriptor->buffer->cpu == cpu))
            ioctl(descriptor->fd, enabled ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
    }
}

/* With those of the events that were inherited from it. */
static uint64_t losses_of(const struct perf *perf, int fd)
{
    uint64_t values[2];
    return perf->counts_losses && read(fd, values, sizeof values) == sizeof values ? values[1] : 0;
}

static void close_descriptor(const struct perf *perf, struct perf_descriptor *descriptor)
{
    if (descriptor->fd < 0)
        return;
    descriptor->buffer->retired += losses_of(perf, descriptor->fd);
    close(descriptor->fd);
    descriptor->fd = -1;
}

void perf_remove(struct perf *perf, int watch)
{
    for (size_t i = 0; i < perf->descriptors.count; i++)
        if (perf->descriptors.items[i]->watch == watch)
            close_descriptor(perf, perf->descriptors.items[i]);
}

/* The kernel announces a loss only before its next record, and there may never be one. */
static uint64_t ask_for_losses(const struct perf *perf, const struct perf_buffer *buffer)
{
    uint64_t lost = buffer->retired;
    for (size_t i = 0; i < perf->descriptors.count; i++)
        if (perf->descriptors.items[i]->buffer == buffer)
            lost += losses_of(perf, perf->descriptors.items[i]->fd);
    return lost;
}

/* Positions are multiples of 8, so no word wraps. */
static const void *word_at(const struct perf_buffer *buffer, uint64_t position)
{
    const uint8_t *data = (const uint8_t *)buffer->page + buffer->page->data_offset;
    return data + (position & (buffer->page->data_size - 1));
}

static const struct perf_event_header *record_at_tail(const struct perf *perf,
                                                      const struct perf_buffer *buffer)
{
    const struct perf_event_header *header = word_at(buffer, buffer->tail);
    size_t room = buffer->page->data_size - (buffer->tail & (buffer->page->data_size - 1));
    if (header->size <= room)
        return header;
    memcpy(mempcpy(perf->unwrapped, header, room), word_at(buffer, 0), header->size - room);
    return (const struct perf_event_header *)perf->unwrapped;
}

static bool parse_sample(const struct perf *perf, const struct perf_event_header *header,
                         struct perf_record *record)
{
    const struct raw_sample *raw = (const struct raw_sample *)(header + 1);
    const struct perf_descriptor *from = map_get(&perf->by_id, raw->id, 0);
    if (!from)
        return false;
    record->type = PERF_SAMPLE;
    record->task = raw->task;
    struct perf_sample *sample = &record->sample;
    *sample = (struct perf_sample){.tag = from->tag, .watch = from->watch};
    sample->in_kernel = (header->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL;
    const uint64_t *at = raw->rest;
    if (from->sample_type & PERF_SAMPLE_CALLCHAIN) {
        sample->callchain_depth = *at++;
        sample->callchain = at;
        at += sample->callchain_depth;
    }
    if (from->sample_type & PERF_SAMPLE_RAW) {
        sample->raw_size = (uint32_t)*at;
        sample->raw = (const uint8_t *)at + sizeof(uint32_t);
        at += (sizeof(uint32_t) + sample->raw_size) / sizeof *at;
    }
    if (from->sample_type & PERF_SAMPLE_REGS_USER) {
        uint64_t abi = *at++;
        sample->registers = abi == PERF_SAMPLE_REGS_ABI_64 ? at : NULL;
        at += abi == PERF_SAMPLE_REGS_ABI_NONE ? 0 : from->register_count;
    }
    /* The room for the stack, the stack, and how much of the room it fills. */
    if (from->sample_type & PERF_SAMPLE_STACK_USER && *at > 0) {
        sample->stack = (const uint8_t *)(at + 1);
        sample->stack_size = at[1 + *at / sizeof *at];
    }
    return true;
}

static enum perf_record_type switch_type(uint16_t misc)
{
    if (!(misc & PERF_RECORD_MISC_SWITCH_OUT))
        return PERF_SWITCHED_IN;
    return misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT ? PERF_PREEMPTED : PERF_BLOCKED;
}

/* Returns false for a type that we have no use for. */
static bool parse_other(const struct perf_event_header *header, struct perf_record *record)
{
    const union raw_body *body = (const union raw_body *)(header + 1);
    record->task = ((const struct raw_trailer *)((const char *)header + header->size) - 1)->task;
    switch (header->type) {
    case PERF_RECORD_SWITCH:
        record->type = switch_type(header->misc);
        return true;
    case PERF_RECORD_SWITCH_CPU_WIDE:
        record->type = switch_type(header->misc);
        record->other = body->other;
        return true;
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
        record->type = header->type == PERF_RECORD_FORK ? PERF_BORN : PERF_EXITED;
        record->task = (struct task_id){body->life.pid, body->life.tid};
        record->other = (struct task_id){body->life.parent_pid, body->life.parent_tid};
        return true;
    case PERF_RECORD_COMM:
        record->type = header->misc & PERF_RECORD_MISC_COMM_EXEC ? PERF_EXECUTED : PERF_RENAMED;
        record->task = body->comm.task;
        memset(record->name, 0, sizeof record->name);
        memcpy(record->name, body->comm.name, strnlen(body->comm.name, TASK_NAME_SIZE - 1));
        return true;
    case PERF_RECORD_MMAP2:
        record->type = PERF_MAPPED;
        record->mapping = (struct perf_mapping){.start = body->mapping.start,
                                                .size = body->mapping.size,
                                                .offset = body->mapping.offset,
                                                .inode = body->mapping.inode,
                                                .path = (const char *)body +
                                                        offsetof(union raw_body, mapping.path)};
        return true;
    case PERF_RECORD_LOST:
        record->type = PERF_LOST;
        record->lost.count = body->lost.count;
        return true;
    default:
        return false;
    }
}

/* A thread that inherited a watch and was given its own is reported by both, back to back. */
static bool is_repeated(const struct perf_buffer *buffer, const struct perf_record *record)
{
    bool may_recur = record->type == PERF_RENAMED || record->type == PERF_EXECUTED ||
                     record->type == PERF_MAPPED || record->type == PERF_SAMPLE;
    return !may_recur && record->type == buffer->last_type && record->task.tid == buffer->last_tid;
}

/* Makes `record` tell of the losses, out of `total`, that are news. Returns whether any are. */
static bool describe_loss(struct perf_buffer *buffer, uint64_t total, struct perf_record *record)
{
    if (total <= buffer->reported)
        return false;
    record->type = PERF_LOST;
    record->lost.count = total - buffer->reported;
    record->lost.since = buffer->last_time;
    buffer->reported = total;
    return true;
}

/* Takes the record at the tail, and returns whether it is worth passing on. */
static bool take_next(const struct perf *perf, struct perf_buffer *buffer,
                      struct perf_record *record)
{
    const struct perf_event_header *header = record_at_tail(perf, buffer);
    buffer->tail += header->size;
    if (buffer->largest < header->size)
        buffer->largest = header->size;
    if (!(header->type == PERF_RECORD_SAMPLE ? parse_sample(perf, header, record)
                                             : parse_other(header, record)))
        return false;
    bool is_news;
    if (record->type == PERF_LOST) {
        buffer->announced += record->lost.count;
        is_news = describe_loss(buffer, buffer->announced, record);
    } else {
        is_news = !is_repeated(buffer, record);
    }
    buffer->last_type = record->type;
    buffer->last_tid = record->task.tid;
    buffer->last_time = record->time;
    return is_news;
}

static void queue(struct perf *perf, struct perf_buffer *buffer, int64_t horizon)
{
    if (buffer->tail == buffer->head)
        return;
    const struct perf_event_header *header = word_at(buffer, buffer->tail);
    size_t offset =
        header->type == PERF_RECORD_SAMPLE
            ? sizeof *header + offsetof(struct raw_sample, time)
            : header->size - sizeof(struct raw_trailer) + offsetof(struct raw_trailer, time);
    int64_t time = *(const int64_t *)word_at(buffer, buffer->tail + offset) + perf->time_offset;
    if (time <= horizon)
        heap_push(&perf->by_time, (struct heap_entry){time, buffer->channel, buffer});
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
    return head - released + 2 * buffer->largest > page->data_size;
}

void perf_read(struct perf *perf, int64_t horizon,
               void (*take)(void *context, const struct perf_record *record), void *context)
{
    /*
     * If a record is older than the horizon, all that led to it, on any CPU, is behind the heads.
     */
    perf->filling = false;
    for (size_t i = 0; i < perf->buffers.count; i++) {
        struct perf_buffer *buffer = &perf->buffers.items[i];
        /* Acquire: the partner is the kernel's barrier in perf_output_put_handle(). */
        buffer->head = __atomic_load_n(&buffer->page->data_head, __ATOMIC_ACQUIRE);
        perf->filling |= buffer->head - buffer->tail > buffer->page->data_size / 8;
        queue(perf, buffer, horizon);
    }
    while (perf->by_time.count > 0) {
        int64_t time = heap_top_key(&perf->by_time);
        struct perf_buffer *buffer = heap_pop(&perf->by_time);
        struct perf_record record = {.time = time, .cpu = buffer->cpu, .channel = buffer->channel};
        if (take_next(perf, buffer, &record))
            take(context, &record);
        queue(perf, buffer, horizon);
    }
    for (size_t i = 0; i < perf->buffers.count; i++) {
        struct perf_buffer *buffer = &perf->buffers.items[i];
        struct perf_record loss = {.cpu = buffer->cpu, .channel = buffer->channel};
        if (release(buffer) && describe_loss(buffer, ask_for_losses(perf, buffer), &loss)) {
            loss.time = tbus_monotonic_ns();
            take(context, &loss);
        }
    }
}

void perf_tidy(struct perf *perf)
{
    size_t count = perf->descriptors.count, kept = 0;
    if (count == 0)
        return;
    struct pollfd *polled = xcalloc(count, sizeof *polled);
    for (size_t i = 0; i < count; i++)
        polled[i].fd = perf->descriptors.items[i]->fd;
    poll(polled, count, 0);
    for (size_t i = 0; i < count; i++) {
        struct perf_descriptor *descriptor = perf->descriptors.items[i];
        if (descriptor->fd < 0) {
            free(map_remove(&perf->by_id, descriptor->id, 0));
            continue;
        }
        /* It stays known until the next call, for its last samples. */
        if (polled[i].revents & POLLHUP)
            close_descriptor(perf, descriptor);
        perf->descriptors.items[kept++] = descriptor;
    }
    perf->descriptors.count = kept;
    free(polled);
}

void perf_close(struct perf *perf)
{
    for (size_t i = 0; i < perf->descriptors.count; i++) {
        close_descriptor(perf, perf->descriptors.items[i]);
        free(perf->descriptors.items[i]);
    }
    unmap_buffers(perf);
    for (size_t i = 0; i < perf->buffers.count; i++)
        close(perf->buffers.items[i].fd);
    map_free(&perf->by_id);
    free(perf->descriptors.items);
    free(perf->buffers.items);
    free(perf->by_time.items);
    free(perf->cpus.online.items);
    free(perf->unwrapped);
    *perf = (struct perf){0};
}
