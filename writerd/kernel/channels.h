/* How the observer divides perf's buffers, and tells its samples apart. */
#ifndef WRITERD_KERNEL_CHANNELS_H
#define WRITERD_KERNEL_CHANNELS_H

enum observer_channel {
    CHANNEL_SWITCHES, /* and the tasks' lives */
    CHANNEL_SAMPLES,  /* and wake-ups and mappings */
};

enum sample_tag {
    TAG_CLOCK,
    TAG_FAULT,
    TAG_SLOW_CLOCK,
    TAG_CPU_CLOCK,
    TAG_SLOW_CPU_CLOCK,
    TAG_WAKEUP,
};

#endif
