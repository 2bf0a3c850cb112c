/* Traced code that runs before libc and the adapter are ready: test_function_safety.py */
static int started;

static int portable(void)
{
    return started;
}

__attribute__((used)) static int (*choose(void))(void)
{
    return portable;
}

int checksum(void) __attribute__((ifunc("choose")));

static void before_constructors(void)
{
    started = 1;
}

__attribute__((section(".preinit_array"), used)) static void (*first)(void) = before_constructors;

int main(void)
{
    return checksum() != 1;
}
