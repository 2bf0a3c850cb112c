/* --span: ordinary spans from the kernel's uprobes, on functions and USDT probes. */
#ifndef WRITERD_PROBES_PROBES_H
#define WRITERD_PROBES_PROBES_H

#include "writerd/kernel/extension.h"
#include "writerd/settings.h"

/* Returns NULL without --span. Exits with a message if a span is not to be had. */
struct kernel_extension *probes_start(const struct settings *settings);

#endif
