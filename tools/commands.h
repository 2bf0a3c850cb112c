/* The subcommands. Each gets its own name as argv[0], and returns the exit status. */
#ifndef TOOLS_COMMANDS_H
#define TOOLS_COMMANDS_H

int record_main(int argc, char **argv);

int dump_main(int argc, char **argv);
int merge_main(int argc, char **argv);
int verify_main(int argc, char **argv);

int export_main(int argc, char **argv);
int stats_main(int argc, char **argv);
int explain_main(int argc, char **argv);

#endif
