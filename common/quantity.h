/* Sizes and durations as people type them. Nothing here depends on the locale. */
#ifndef COMMON_QUANTITY_H
#define COMMON_QUANTITY_H

#include <stdbool.h>
#include <stdint.h>

/* "4096", "64k", "64MiB", "1.5 GB". Every multiple is a power of 1024. */
bool tbus_parse_size(const char *text, uint64_t *bytes);

/* "250us", "1.5 s", "1h30m", "2 days", "PT1H30M". Only 0 may go without a unit. */
bool tbus_parse_duration(const char *text, int64_t *nanoseconds);

#endif
