/* Keeps writerd from taking the last of the disk, which the application may need. */
#ifndef WRITERD_STORE_SPACE_H
#define WRITERD_STORE_SPACE_H

#include "writerd/settings.h"

enum space_level {
    SPACE_AMPLE,
    SPACE_LOW,  /* only the reserve is left, and only counts of losses may use it */
    SPACE_GONE, /* under half of the reserve is left */
};

struct space {
    enum space_level level;
    uint64_t reserve;
    int64_t allowance; /* bytes that may be written before the next look */
};

void space_start(struct space *space, const struct settings *settings, const char *folder);

/* Measures the disk. `unwritten` bytes are on their way to it. */
void space_look(struct space *space, const char *folder, uint64_t unwritten);

#endif
