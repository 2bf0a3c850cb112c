/*
 * A trace names code by its file's path. That leads nowhere if the program runs in a container, or
 * if an upgrade has replaced it since it started, so such files are copied into the trace's folder.
 */
#ifndef TOOLS_RECORD_BINARIES_H
#define TOOLS_RECORD_BINARIES_H

#include "libsymbols/probes/program.h"

/* Copies those of a program's files that need it, and says where they are. */
void keep_hidden_binaries(const struct elf_program *program, const char *dir);

#endif
