#include "tools/output.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/message.h"
#include "libsegment/files.h"
#include "libsegment/format.h"

enum {
    BUFFER_SIZE = 128 << 10
};

static bool wants_colour(int fd)
{
    const char *no_colour = getenv("NO_COLOR"), *terminal = getenv("TERM");
    return isatty(fd) && !(no_colour && *no_colour) && !(terminal && strcmp(terminal, "dumb") == 0);
}

void output_open(struct output *out, const char *path)
{
    *out = (struct output){.fd = STDOUT_FILENO, .name = "the output"};
    if (strcmp(path, "-") != 0) {
        out->name = path;
        out->fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
        if (out->fd < 0)
            die(STATUS_FAILURE, "cannot create %s: %m; choose another path", path);
    }
    out->start = out->at = xrealloc(NULL, BUFFER_SIZE, 1);
    out->end = out->start + BUFFER_SIZE;
    out->colour = wants_colour(out->fd);
}

void output_fail(const char *name)
{
    /* Whoever started us may have ignored SIGPIPE: end as if they had not. */
    if (errno == EPIPE)
        _exit(128 + SIGPIPE);
    say("cannot write %s: %m; check that it is writable and has room", name);
    quick_exit(STATUS_FAILURE);
}

static void write_all(struct output *out, const char *start, const char *end)
{
    if (out->fd == STDOUT_FILENO && out->colour)
        say_progress(NULL);
    for (const char *next = start; next < end;) {
        ssize_t written = write(out->fd, next, (size_t)(end - next));
        if (written >= 0)
            next += written;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = out->fd, .events = POLLOUT}, 1, -1);
        else if (errno != EINTR)
            output_fail(out->name);
    }
    out->written += (uint64_t)(end - start);
}

void output_flush(struct output *out)
{
    write_all(out, out->start, out->at);
    out->at = out->start;
}

void output_unbuffered(struct output *out, const void *data, size_t size)
{
    output_flush(out);
    write_all(out, data, (const char *)data + size);
}

void output_close(struct output *out)
{
    output_flush(out);
    if (out->fd != STDOUT_FILENO && close(out->fd) < 0)
        output_fail(out->name);
    free(out->start);
}

void output_make_room(struct output *out, size_t size)
{
    output_flush(out);
    if (size > (size_t)(out->end - out->start)) {
        out->start = out->at = xrealloc(out->start, size, 1);
        out->end = out->start + size;
    }
}

void output_printf(struct output *out, const char *format, ...)
{
    for (size_t size = 0;;) {
        char *at = output_room(out, size + 1);
        va_list arguments;
        va_start(arguments, format);
        size = (size_t)vsnprintf(at, (size_t)(out->end - at), format, arguments);
        va_end(arguments);
        if (size < (size_t)(out->end - at)) {
            output_commit(out, at + size);
            return;
        }
    }
}

void output_style(struct output *out, const char *style)
{
    if (out->colour)
        output_text(out, style);
}

size_t output_visible(struct output *out, const char *text)
{
    size_t size = strlen(text);
    char *start = output_room(out, escape_room(size));
    output_commit(out, put_visible(start, text, size));
    return text_columns(start, (size_t)(out->at - start));
}

void output_json(struct output *out, const char *text)
{
    size_t size = strlen(text);
    output_commit(out, put_json(output_room(out, escape_room(size)), text, size));
}

void output_csv(struct output *out, const char *text)
{
    size_t size = strlen(text);
    output_commit(out, put_csv(output_room(out, escape_room(size)), text, size));
}

size_t visible_columns(const char *text)
{
    size_t size = strlen(text);
    char *visible = xrealloc(NULL, escape_room(size), 1);
    size_t columns = text_columns(visible, (size_t)(put_visible(visible, text, size) - visible));
    free(visible);
    return columns;
}

void output_pad(struct output *out, size_t used, size_t width)
{
    size_t count = used < width ? width - used : 0;
    output_commit(out, (char *)memset(output_room(out, count), ' ', count) + count);
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static bool starts_like_segment(const char *path)
{
    char magic[sizeof SEGMENT_MAGIC] = "";
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool like = read(fd, magic, sizeof magic - 1) > 0 && strcmp(magic, SEGMENT_MAGIC) == 0;
    close(fd);
    return like;
}

/* Any segment is refused, since one inside an input folder may have any name. */
void output_protect_inputs(const char *path, char *const *inputs)
{
    if (strcmp(path, "-") == 0)
        return;
    struct stat target;
    if (stat(path, &target) < 0)
        target = (struct stat){0};
    bool is_input =
        path_names_segment(path) || (S_ISREG(target.st_mode) && starts_like_segment(path));
    for (struct stat input; *inputs; inputs++)
        is_input |= stat(*inputs, &input) == 0 && is_same_file(&input, &target);
    if (is_input)
        die(STATUS_USAGE, "%s is an input or a segment; give -o another name", path);
}
