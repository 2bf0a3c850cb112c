/* The other half of release.c, with a static function of the same name as one there. */
#include "release.h"

static __attribute__((noinline)) void flush(void)
{
    sink--;
}

void call_back(void (*callback)(void))
{
    flush();
    flush();
    callback(); /* line: call_back */
    sink++;
}
