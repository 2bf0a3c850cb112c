/* Readiness for a service manager: the protocol of sd_notify(3), which is one datagram. */
#ifndef WRITERD_NOTIFY_H
#define WRITERD_NOTIFY_H

/* Takes NOTIFY_SOCKET out of the environment, so call it before any thread or child starts. */
void notify_prepare(void);

/* Sends a state such as "READY=1", if there is a manager to hear it. */
void notify_manager(const char *state);

#endif
