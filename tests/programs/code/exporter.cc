// Three slow requests, whose functions have names that say little by themselves.
#include <ctime>
#include <map>
#include <string>
#include <tracebus/bus.h>
#include <unistd.h>

static volatile unsigned long state;

static inline __attribute__((always_inline)) void mix()
{
    for (int i = 0; i < 1000000; i++)
        state = state * 31 + 1;
}

__attribute__((noinline)) static void export_report()
{
    for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 10;)
        mix();
}

template <class Table> struct Cache {
    __attribute__((noinline)) static void refill()
    {
        usleep(100000);
        state = 1;
    }
};

int main()
{
    tbus_open(nullptr);
    {
        TBUS_SCOPE("inlined");
        export_report();
    }
    {
        TBUS_SCOPE("template");
        Cache<std::map<std::string, std::string>>::refill();
    }
    TBUS_SCOPE("lambda");
    void (*volatile nap)() = [] {
        usleep(100000);
        state = 2;
    };
    nap();
}
