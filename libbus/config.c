/* Merges struct tbus_options with the environment. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/quantity.h"
#include "common/sized.h"
#include "libbus/state.h"
#include "shm/recorder.h"

static const char *text_setting(const char *option, const char *variable)
{
    const char *text = option && *option ? option : secure_getenv(variable);
    return text ? text : "";
}

static bool size_setting(uint64_t *size, size_t option, const char *variable)
{
    const char *text = text_setting(NULL, variable);
    *size = option;
    return option || !*text || tbus_parse_size(text, size);
}

/*
 * Returns the choice's place among the three, from 1; 0 if it is unset; -1 if it is none of them.
 */
static int choice_setting(unsigned option, const char *variable, const char *const choices[3])
{
    const char *text = text_setting(NULL, variable);
    if (option || !*text)
        return option <= 3 ? (int)option : -1;
    for (int i = 0; i < 3; i++)
        if (strcasecmp(text, choices[i]) == 0)
            return i + 1;
    return -1;
}

int tbus_config_load(struct tbus_config *config, const struct tbus_options *options)
{
    struct tbus_options own;
    int error = tbus_copy_sized(&own, sizeof own, (const size_t *)options);
    if (error)
        return error;

    memset(config, 0, sizeof *config);
    const char *enable = text_setting(own.enable, "TRACEBUS_ENABLE");
    int on_full = choice_setting(own.on_full, "TRACEBUS_ON_FULL",
                                 (const char *[]){"drop", "wait", "overwrite"});
    int clock =
        choice_setting(own.clock, "TRACEBUS_CLOCK", (const char *[]){"auto", "tsc", "monotonic"});
    if (on_full < 0 || clock < 0 || strlen(enable) >= sizeof config->enable ||
        !size_setting(&config->ring_size, own.ring_size, "TRACEBUS_RING_SIZE") ||
        !size_setting(&config->budget, own.budget, "TRACEBUS_BUDGET") ||
        config->ring_size > TBUS_MAX_RING_SIZE)
        return -EINVAL;

    config->on_full = on_full;
    config->clock = clock;
    stpcpy(config->enable, enable);
    strncpy(config->name, own.name ? own.name : program_invocation_short_name,
            sizeof config->name - 1);
    const char *bus = text_setting(own.bus, "TRACEBUS_BUS");
    if (!*bus && tbus_recorder_find(&config->bus))
        return 0;
    return tbus_bus_name(&config->bus, bus);
}
