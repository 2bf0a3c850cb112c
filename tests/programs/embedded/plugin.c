/* One build of a plugin, in C or C++, with more thread-local data than the loader keeps spare. */
#include <tracebus/bus.h>

#ifndef BUILD
#define BUILD 0
#endif

static __thread volatile char scratch[64 << 10];

#ifdef __cplusplus
template <typename T> struct Counter {
    void count(T build)
    {
        TBUS_COUNTER("plugin.level", build);
    }
};
#define COUNT(build) Counter<int>().count(build)
extern "C" {
#else
#define COUNT(build) TBUS_COUNTER("plugin.level", build)
#endif

int plugin_run(void);
void plugin_mark(void);

int plugin_run(void)
{
    tbus_open(NULL);
    TBUS_SCOPE("plugin.run");
    COUNT(BUILD);
    return BUILD + scratch[0];
}

void plugin_mark(void)
{
    TBUS_MARK("plugin.mark");
}

__attribute__((destructor)) static void say_goodbye(void)
{
    TBUS_MARK("plugin.goodbye");
}

#ifdef __cplusplus
}
#endif
