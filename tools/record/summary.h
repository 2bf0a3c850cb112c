/* The line with which record ends: what this run added to the folder, and what to try next. */
#ifndef TOOLS_RECORD_SUMMARY_H
#define TOOLS_RECORD_SUMMARY_H

struct record_summary;

/* Notes which segments `dir` already holds. */
struct record_summary *record_summary_begin(const char *dir);
/* `if_empty` explains a trace with no events. It is NULL if the kernel's evidence is enough. */
void record_summary_say(const struct record_summary *summary, const char *if_empty);
void record_summary_free(struct record_summary *summary);

/* A path as one word that can be pasted into a shell, and is not taken for an option. Free it. */
char *path_argument(const char *path);

#endif
