/* The cheapest probes that see a function reach its ret instructions. */
#ifndef WRITERD_PROBES_EPILOGUE_H
#define WRITERD_PROBES_EPILOGUE_H

#include "writerd/probes/points.h"

/* Adds ends for every ret in the code. At each, the registers `kept` have their last values. */
void epilogues_probe(struct probe_points *points, const struct decoded_code *code, unsigned kept);

#endif
