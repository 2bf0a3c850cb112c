/* The ids and layouts of the kernel's tracepoints, which differ from kernel to kernel. */
#ifndef WRITERD_KERNEL_TRACEFS_H
#define WRITERD_KERNEL_TRACEFS_H

/* Returns a descriptor of tracefs, or -errno. Where it is not mounted, the mount is ours alone. */
int tracefs_open(void);

/* `event` is such as "sched/sched_waking". These return -errno if they fail. */
int tracefs_event_id(int tracefs, const char *event);
int tracefs_field_offset(int tracefs, const char *event, const char *field);

#endif
