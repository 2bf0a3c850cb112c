/* What every analysis starts from: the merged events, filtered and with their functions named. */
#ifndef LIBANALYSIS_INPUT_H
#define LIBANALYSIS_INPUT_H

#include "common/alloc.h"
#include "libsegment/reader/timeline.h"
#include "libsymbols/frame.h"

typedef ARRAY(uint32_t) id_list;

/* Which events pass. Zero passes all. A loss passes if it may have held an event that does. */
struct input_filter {
    const char *names, *hosts; /* globs */
    id_list pids, tids;
};

/* Whether it passes that thread's host, pid and tid. */
bool input_filter_passes(const struct input_filter *filter, const struct tbus_thread *thread);

/* Zero is the default. Whatever it points to must outlive the input. */
struct input_config {
    char *const *paths;
    size_t path_count;
    struct input_filter filter;
    const struct tbus_host_offset *offsets;
    size_t offset_count;
    const char *const *symbol_folders;
    size_t symbol_folder_count;
    enum tbus_timebase clock;

    bool follow;
    bool evidence; /* also read the kernel's evidence */
    bool pairs;    /* for spans_run(): pass on any name, and begins and ends before the window */
    bool nameless; /* no names are shown, so functions need theirs only for the filter */
    bool copies;   /* the events are copied, and may be paired later */
    bool symbols_only; /* `report` hears only of missing symbols, as suits a second pass */
    bool embeds;       /* annotations are copied, and are to hold the selected events' symbols */

    /* Either may be NULL. `report` hears of damage, failures and missing symbols, a line each. */
    void (*report)(void *context, const char *message);
    /* Called every thousand events, and at the end of the input. */
    void (*progress)(void *context, const struct tbus_reader_totals *totals, bool ended);
    /* Either may be NULL. They leave events undecoded, as struct timeline_selection describes. */
    bool (*wants_site)(void *context, const struct timeline_site *site);
    bool (*wants_thread)(void *context, const struct timeline_process *process, uint32_t tid);
    void *context;
};

struct input;

/* Returns 0, or -errno after `report` has heard why. */
int input_new(struct input **result, const struct input_config *config);
void input_free(struct input *input);

const struct input_config *input_config(const struct input *input);

/*
 * Opens another pass over the files and the window of `first`, with a changed copy of its config,
 * whose callbacks are left out unless it has another context. Sites, threads and their indexes
 * belong to one input. Process ids and thread numbers hold for all.
 */
int input_again(struct input **input, const struct input *first, const struct input_config *config);

/* Limits the input to from <= ts <= to. Call it before the first event. */
void input_set_window(struct input *input, int64_t from, int64_t to);

/* The window, within the time that the input covers. */
void input_window(const struct input *input, int64_t *from, int64_t *to);

/* The next event that passes the filter, or NULL. */
const struct tbus_event *input_next(struct input *input);

/* From `progress`: makes the input end here. */
void input_stop(struct input *input);

/* The frames of a stack event, valid until the next call. */
const struct stack *input_stack(struct input *input, const struct tbus_event *event);

/* The site that the latest event to be named by a function had before that. */
const struct timeline_site *input_site_before_naming(const struct input *input);

/* Whether the filter selects this site's name. With `pairs`, its events arrive even if not. */
bool input_selects(struct input *input, const struct tbus_site_info *site);
bool input_selects_all(const struct input *input);

/* Whether there is a filter, and no event has passed it so far. */
bool input_filtered_everything(const struct input *input);

/* For an input that another has read in its place: takes over that its filter has passed some. */
void input_share_selected(struct input *input, const struct input *other);

/* Whether the bus's filter changed here. With `pairs` or `copies`, these pass every filter. */
bool is_filter_site(const struct tbus_site_info *site);

static inline bool is_filter_notice(const struct tbus_event *event)
{
    return is_filter_site(event->site);
}

/* Whether its events sum up what --keep-slow left out. With `pairs`, these pass every filter. */
bool is_omitted_notice(const struct tbus_site_info *site);

struct tbus_reader *input_reader(const struct input *input);

#endif
