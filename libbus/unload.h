/* Tells dlclose() from exit(), which both run a shared library's destructors. */
#ifndef LIBBUS_UNLOAD_H
#define LIBBUS_UNLOAD_H

#include <stdbool.h>

/*
 * For a destructor with a priority: whether the library that this copy is linked into is being
 * unloaded. If not, the process is exiting, and other threads may still run its code.
 */
__attribute__((visibility("hidden"))) bool tbus_is_unloading(void);

#endif
