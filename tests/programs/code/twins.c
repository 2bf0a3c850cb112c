/* Functions that share their code, and one that has several builds: test_toolchains.py */
static volatile int sink;

void save(void);
void erase(void);
int total(int count);

__attribute__((noinline)) void save(void)
{
    sink++;
}

__attribute__((noinline)) void erase(void)
{
    sink++;
}

void __erase(void) __attribute__((alias("erase"))); /* NOLINT(bugprone-reserved-identifier) */
void wipe(void) __attribute__((weak, alias("erase")));

#if defined(__x86_64__)
__attribute__((target_clones("avx2", "default")))
#endif
int total(int count)
{
    int sum = 0;
    while (count)
        sum += count-- + sink;
    return sum;
}

int main(int argc, char **argv)
{
    if (argc > 9)
        save();
    erase();
    return total(argc) != 2;
}
