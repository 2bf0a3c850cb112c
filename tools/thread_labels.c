#include "tools/thread_labels.h"

#include <inttypes.h>

#include "tools/values.h"

void label_json_ids(struct label *label, const struct tbus_thread *thread)
{
    const struct tbus_process *process = thread->process;
    label_printf(label, ",\"host\":");
    label_escape(label, put_json, process->host);
    label_printf(
        label, ",\"process\":\"%s\",\"thread\":\"%s\",\"pid\":%" PRIu32 ",\"tid\":%" PRIu32,
        process_id_text(process).text, thread_id_text(thread).text, process->pid, thread->tid);
}

void label_json_names(struct label *label, const struct tbus_thread *thread)
{
    label_printf(label, ",\"process_name\":");
    label_escape(label, put_json, thread->process->name);
    label_printf(label, ",\"thread_name\":");
    label_escape(label, put_json, thread->name);
}

void label_csv_thread(struct label *label, const struct tbus_thread *thread)
{
    const struct tbus_process *process = thread->process;
    label_printf(label, ",");
    label_escape(label, put_csv, process->host);
    label_printf(label, ",%s,%s,%" PRIu32 ",%" PRIu32 ",", process_id_text(process).text,
                 thread_id_text(thread).text, process->pid, thread->tid);
    label_escape(label, put_csv, process->name);
    label_printf(label, ",");
    label_escape(label, put_csv, thread->name);
    label_printf(label, ",");
}

void label_text_names(struct label *label, const struct tbus_thread *thread,
                      enum tbus_timebase clock)
{
    const struct tbus_process *process = thread->process;
    if (clock == TBUS_TIME_REAL) {
        label_escape(label, put_visible, process->host);
        label_printf(label, ":");
    }
    label_escape(label, put_visible, process->name);
    if (*thread->name && strcmp(thread->name, process->name) != 0) {
        label_printf(label, "/");
        label_escape(label, put_visible, thread->name);
    }
}
