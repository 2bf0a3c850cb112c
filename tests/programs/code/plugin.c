/* Built twice with different names, which leaves both builds the same in size and layout. */
#ifndef NAME
#define NAME first
#endif

void entry(void);

static volatile int sink;

__attribute__((noinline)) static void NAME(void)
{
    sink++;
}

void entry(void)
{
    NAME();
}
