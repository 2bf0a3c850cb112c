/* The subcommands. Each gets its own name as argv[0], and returns the exit status. */
#ifndef TOOLS_COMMANDS_H
#define TOOLS_COMMANDS_H

int record_main(int argc, char **argv);
int probes_main(int argc, char **argv);

int dump_main(int argc, char **argv);
int merge_main(int argc, char **argv);
int verify_main(int argc, char **argv);

int export_main(int argc, char **argv);
int spans_main(int argc, char **argv);
int stats_main(int argc, char **argv);
int explain_main(int argc, char **argv);
int report_main(int argc, char **argv);

int status_main(int argc, char **argv);
int top_main(int argc, char **argv);
int enable_main(int argc, char **argv);
int disable_main(int argc, char **argv);
int snapshot_main(int argc, char **argv);
int collect_main(int argc, char **argv);

#endif
