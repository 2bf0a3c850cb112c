/* A library that traces itself. Each function returns how many events it emitted. */
#include <tracebus/bus.h>

int work(void);
int idle(void);

int work(void)
{
    int error = tbus_open(NULL);
    TBUS_MARK("plugin.work", TBUS_STR("from", "a plugin"));
    return !error;
}

int idle(void)
{
    return 0;
}
