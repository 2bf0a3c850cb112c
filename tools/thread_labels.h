/* How dump and spans print a thread. Each function appends to the label. */
#ifndef TOOLS_THREAD_LABELS_H
#define TOOLS_THREAD_LABELS_H

#include <tracebus/reader.h>

#include "tools/label.h"

/* JSON members, each after a comma: host, process, thread, pid and tid; and then the two names. */
void label_json_ids(struct label *label, const struct tbus_thread *thread);
void label_json_names(struct label *label, const struct tbus_thread *thread);

/* The same seven as CSV cells, with a comma before and after. */
void label_csv_thread(struct label *label, const struct tbus_thread *thread);

/* "server/worker", after the host if the clock is one that can join several. */
void label_text_names(struct label *label, const struct tbus_thread *thread,
                      enum tbus_timebase clock);

#endif
