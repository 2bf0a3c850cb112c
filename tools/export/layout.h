/* What the files behind viewer_run() share. */
#ifndef TOOLS_EXPORT_LAYOUT_H
#define TOOLS_EXPORT_LAYOUT_H

#include "tools/export/cpus.h"
#include "tools/export/nesting.h"
#include "tools/export/samples.h"
#include "tools/export/tracks.h"

/* Where the nested spans of one thread or task are drawn. */
struct slice_stack {
    ARRAY(struct viewer_track)
    tiers; /* its own track, then one for each further TRACK_DEPTH spans */
    struct nesting nesting;
    ARRAY(struct span *) open;
    struct viewer_track *lane; /* of a task: taken while it has an open span */
};

struct thread_tracks {
    struct slice_stack slices;
    struct lanes lanes;
    bool emits;
};

struct layout {
    struct viewer *viewer;
    struct input *input;
    struct tracks tracks;
    struct cpus cpus;
    ARRAY(struct thread_tracks *) threads; /* by slot */
    struct map tasks;                      /* by process and id: a slice_stack */
    struct arguments arguments;            /* of the next figure */
    struct map by_tid;                     /* by host, and by pid and tid: the thread_tracks */
    struct sample_reader sample;
    char *wait_names[WAIT_COUNT];
    uint64_t wakeups;
    int64_t now;
    bool warned;
};

struct thread_tracks *layout_thread(struct layout *layout, const struct timeline_thread *thread);

/* Draws it with the arguments that have been gathered. */
void layout_draw(struct layout *layout, struct figure *figure);

static inline const struct tbus_site_info *source_of(const struct tbus_site_info *site)
{
    return site->file && *site->file ? site : NULL;
}

/* slices.c: for all spans but flows. */
void slices_open(struct layout *layout, struct span *span, const struct tbus_event *begin);
void slices_close(struct layout *layout, struct span *span, const struct tbus_event *end);

/* A stretch of a thread's time that is no span. Both texts outlive the run. */
struct named_period {
    const char *name, *lane;
    int64_t start, end;
};

/* Draws it on a lane under the thread, with the arguments that have been gathered. */
void slices_draw_period(struct layout *layout, const struct timeline_thread *thread,
                        const struct named_period *period);
void slice_stack_free(struct slice_stack *slices);

/* kernel.c. kernel_draw_event() returns false for an event that is to be drawn as any other. */
bool kernel_draw_event(struct layout *layout, const struct tbus_event *event);
bool kernel_shows_waits(const struct input *input);
void kernel_draw_interval(void *context, const struct thread_interval *interval,
                          const struct span *inside);
void kernel_note_thread(struct layout *layout, const struct tbus_thread *thread,
                        struct thread_tracks *own);
void kernel_forget_thread(struct layout *layout, const struct tbus_thread *thread,
                          const struct thread_tracks *own);

#endif
