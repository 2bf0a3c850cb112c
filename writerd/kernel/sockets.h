/* Finds the other end of a connection on this host, through sock_diag(7). It needs no privilege. */
#ifndef WRITERD_KERNEL_SOCKETS_H
#define WRITERD_KERNEL_SOCKETS_H

#include <stdint.h>

/* From one inode to another. 0 unless both are UNIX or TCP sockets in our network namespace. */
uint64_t sockets_find_peer(uint64_t inode);

#endif
