/* How a reading command gets its input: from options, with messages and an exit status. */
#ifndef TOOLS_INPUT_H
#define TOOLS_INPUT_H

#include "common/message.h"
#include "common/options.h"
#include "libanalysis/fields.h"
#include "libanalysis/input.h"
#include "libanalysis/losses.h"

/* The options that reading commands share. Zero is the default. */
struct input_settings {
    const char *from, *to;
    int64_t last;
    const char *names, *hosts;
    id_list pids, tids;
    ARRAY(struct tbus_host_offset) offsets;
    ARRAY(const char *) symbol_folders;
    enum tbus_timebase clock;
    bool strict;

    /* Set by the command, not by an option. */
    bool streams; /* it prints as it reads, so a progress line would get in the way */
    bool quiet;   /* a second pass: repeat no warning */
    bool follow, evidence, pairs, nameless, copies, embeds; /* as in struct input_config */
};

extern const struct option_spec input_options[];

/* --kernel, for commands that leave the evidence out by default. It too sets input_settings. */
extern const struct option_spec kernel_options[];

/* Checks a time as --from takes it, and keeps the text for input_time(). */
void option_moment(const struct option_spec *spec, const char *text, void *target);

/* Adds FIELD=VALUE to a condition_list. */
void option_where(const struct option_spec *spec, const char *text, void *target);

/* Exits with a message if there is no path, or none can be read. Shows progress on a terminal. */
struct input *input_open(const struct input_settings *settings, char *const *paths, int path_count);

/* Such a time on the clock of an input from input_open(). Exits if it is ambiguous. */
int64_t input_time(const struct input *input, const char *text);

/* For a format that has no place for losses: says when there were any, and what follows. */
void say_losses(const struct loss_summary *losses, enum tbus_timebase clock, const char *effect);

/* Returns STATUS_DAMAGED if input was damaged or, with --strict, events were lost. */
enum exit_status input_close(struct input *input);

#endif
