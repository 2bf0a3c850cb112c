/*
 * Lays out one segment: definitions before their first use, batches, and a trailer that repeats
 * the definitions and adds the index. It does no I/O: the caller takes the bytes from `out`.
 */
#ifndef LIBSEGMENT_COMPOSER_H
#define LIBSEGMENT_COMPOSER_H

#include "common/map.h"
#include "libsegment/clockmap.h"
#include "libsegment/codec.h"
#include "libsegment/nesting.h"
#include "libsegment/outline.h"

struct composer {
    struct buffer out; /* the segment's next bytes; the caller empties it at will */
    uint64_t size;     /* of the segment so far */
    struct segment_footer footer;
    struct buffer items;   /* not yet in a block */
    struct buffer trailer; /* every definitions block so far, repacked */
    size_t trailer_block;  /* where its unfinished block starts */
    struct map defined;
    struct clockmap clock;
    ARRAY(struct index_entry) index;
    struct nestings nestings;
    struct outline outline;
};

/* Starts with the header in `out`. `required` has SEGMENT_FEATURE_ZSTD if batches may use it. */
void composer_start(struct composer *composer, const struct origin *origin, uint32_t required);

/* Each of these does nothing if the segment already holds the definition. */
void composer_define_source(struct composer *composer, const struct source *source);
void composer_define_site(struct composer *composer, uint64_t source,
                          const struct site_definition *site);
void composer_annotate(struct composer *composer, uint64_t source,
                       const struct annotation *annotation);

/* Adds a sample beyond those that bracket the batches. It is ignored if it contradicts them. */
void composer_define_sample(struct composer *composer, const struct clock_sample *sample,
                            uint64_t ticks_per_second);

bool composer_has_site(const struct composer *composer, uint64_t source, uint32_t site);

/*
 * Adds a block that encode_batch() made, whose source and sites are defined. The samples of
 * `clock` that bracket it are copied, so that every segment converts its ticks alike.
 */
void composer_add_batch(struct composer *composer, const struct batch *batch, const uint8_t *block,
                        size_t size, const struct clockmap *clock);

/* Takes note of a block that an earlier writer left in the file, in order to seal that file. */
void composer_replay(struct composer *composer, const struct block *block);

/* The size that the segment would have if it were sealed now, or a little more. */
uint64_t composer_sealed_size(const struct composer *composer);

/* Puts the trailer in `out`. */
void composer_seal(struct composer *composer);

void composer_free(struct composer *composer);

#endif
