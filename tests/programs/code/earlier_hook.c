/* A gcDoneHook that was there before libbus-ghc's. It prints its count at exit. */
#if __has_include(<Rts.h>)
#include <Rts.h>

extern RtsConfig rtsConfig;
void install_earlier_hook(void);

static int calls;

static void count(const struct GCDetails_ *details)
{
    calls++;
}

__attribute__((destructor)) static void report(void)
{
    fprintf(stderr, "%d\n", calls);
}

void install_earlier_hook(void)
{
    rtsConfig.gcDoneHook = count;
}
#endif
