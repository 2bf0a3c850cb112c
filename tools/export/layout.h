/* What the files behind viewer_run() share. */
#ifndef TOOLS_EXPORT_LAYOUT_H
#define TOOLS_EXPORT_LAYOUT_H

#include "tools/export/cpus.h"
#include "tools/export/nesting.h"
#include "tools/export/tracks.h"

/* Where the nested spans of one thread or task are drawn. */
struct slice_stack {
    ARRAY(struct track) tiers; /* its own track, then one for each further TRACK_DEPTH spans */
    struct nesting nesting;
    ARRAY(struct span *) open;
    struct track *lane; /* of a task: taken while it has an open span */
};

struct thread_tracks {
    struct slice_stack slices;
    struct lanes lanes;
};

struct layout {
    struct viewer *viewer;
    struct input *input;
    struct tracks tracks;
    struct cpus cpus;
    ARRAY(struct thread_tracks *) threads; /* by slot */
    struct map tasks;                      /* by process and id: a slice_stack */
    struct arguments arguments;            /* of the next figure */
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
void slice_stack_free(struct slice_stack *slices);

#endif
