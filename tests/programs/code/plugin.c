/* Built twice with different names, which leaves both builds the same in size and layout. */
#ifndef NAME
#define NAME first
#endif

void entry(void);

/* Too large for the room that the loader keeps for initial-exec variables. */
static __thread volatile int sinks[4096];

__attribute__((noinline)) static void NAME(void)
{
    sinks[0]++;
}

void entry(void)
{
    NAME();
}
