/* What every reading command starts from: the merged events, filtered and with functions named. */
#ifndef TOOLS_INPUT_H
#define TOOLS_INPUT_H

#include "common/alloc.h"
#include "common/message.h"
#include "common/options.h"
#include "libsegment/reader/timeline.h"
#include "libsymbols/frame.h"

/* The options that reading commands share. Zero is the default. */
struct input_settings {
    const char *from, *to;
    int64_t last;
    const char *names; /* a filter of globs; losses always pass it */
    const char *hosts;
    ARRAY(uint32_t) pids, tids;
    ARRAY(struct tbus_host_offset) offsets;
    ARRAY(const char *) symbol_folders;
    enum tbus_timebase clock;
    bool strict;

    /* Set by the command, not by an option. */
    bool follow;
    bool pairs;    /* it pairs spans: pass on any name, and begins and ends before the window */
    bool streams;  /* it prints as it reads, so a progress line would get in the way */
    bool quiet;    /* a second pass: repeat no warning */
    bool nameless; /* it shows no names, so functions need theirs only for --name */
    bool copies;   /* its output may be paired later */
    bool embeds;   /* it copies annotations, and those are to hold the selected events' symbols */
};

extern const struct option_spec input_options[];

struct input;

/* Exits with a message if there is no path, or none can be read. */
struct input *input_open(const struct input_settings *settings, char *const *paths, int path_count);

/* The next event that passes the filters, or NULL. Keeps the progress line on a terminal. */
const struct tbus_event *input_next(struct input *input);

/* For a command that only counts: timeline_skip_run(), unless a filter must see each event. */
void input_skip_run(struct input *input);

/* The frames of a stack event, valid until the next call. */
const struct stack *input_stack(struct input *input, const struct tbus_event *event);

/* Whether --name selects this site. With `pairs`, its events arrive even if it does not. */
bool input_selects(struct input *input, const struct tbus_site_info *site);
bool input_selects_all(const struct input *input);

/* Whether the bus's filter changed here. With `pairs` or `copies`, these pass every filter. */
bool is_filter_notice(const struct tbus_event *event);

/* The window on the reader's clock: that of the options, within the time the input covers. */
void input_window(const struct input *input, int64_t *from, int64_t *to);

struct tbus_reader *input_reader(const struct input *input);

/* Returns STATUS_DAMAGED if input was damaged or, with --strict, events were lost; else STATUS_OK.
 */
enum exit_status input_close(struct input *input);

#endif
