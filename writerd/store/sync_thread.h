/* A thread for whatever may wait on the disk: syncing, sealing and retention. */
#ifndef WRITERD_STORE_SYNC_THREAD_H
#define WRITERD_STORE_SYNC_THREAD_H

#include "writerd/settings.h"
#include "writerd/store/folder.h"

struct sync_thread;

struct sync_thread *sync_thread_start(const struct folder *folder, const struct settings *settings);

/* Takes over the descriptor and the path of a segment whose every write has completed. */
void sync_thread_seal(struct sync_thread *syncer, int fd, char *path);

/* Syncs an open segment soon. Returns false if the sync thread is too busy: ask again later. */
bool sync_thread_sync(struct sync_thread *syncer, int fd);

/* Returns once all that was asked for is done. */
void sync_thread_wait(struct sync_thread *syncer);

/* Returns false if a segment could not be sealed. */
bool sync_thread_stop(struct sync_thread *syncer);

#endif
