/* How a reading command gets its input: from options, with messages and an exit status. */
#ifndef TOOLS_INPUT_H
#define TOOLS_INPUT_H

#include "common/message.h"
#include "common/options.h"
#include "libanalysis/fields.h"
#include "libanalysis/input.h"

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

/* Adds FIELD=VALUE to a condition_list. */
void option_where(const struct option_spec *spec, const char *text, void *target);

/* Exits with a message if there is no path, or none can be read. Shows progress on a terminal. */
struct input *input_open(const struct input_settings *settings, char *const *paths, int path_count);

/* Returns STATUS_DAMAGED if input was damaged or, with --strict, events were lost. */
enum exit_status input_close(struct input *input);

#endif
