/* A thread for whatever may wait on the disk: syncing, sealing and retention. */
#ifndef WRITERD_STORE_KEEPER_H
#define WRITERD_STORE_KEEPER_H

#include "writerd/settings.h"
#include "writerd/store/folder.h"

struct keeper;

struct keeper *keeper_start(const struct folder *folder, const struct settings *settings);

/* Takes over the descriptor and the path of a segment whose every write has completed. */
void keeper_seal(struct keeper *keeper, int fd, char *path);

/* Syncs an open segment soon. Returns false if the keeper is too busy: ask again later. */
bool keeper_sync(struct keeper *keeper, int fd);

/* Returns once all that was asked for is done. */
void keeper_wait(struct keeper *keeper);

/* Returns false if a segment could not be sealed. */
bool keeper_stop(struct keeper *keeper);

#endif
