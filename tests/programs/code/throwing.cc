// Exceptions through traced functions, and names that need demangling.
namespace shop
{
volatile int sink;
void sell(int amount);
void apologise(const char *);

template <typename T> struct Till {
    __attribute__((noinline)) void ring(T amount)
    {
        if (amount < 0)
            throw 1;
        sink = amount;
    }
};

__attribute__((noinline)) void sell(int amount)
{
    Till<int>().ring(amount);
    sink = 1;
}

__attribute__((noinline)) void apologise(const char *)
{
    volatile unsigned char room[200];
    room[0] = 1;
    sink = room[0];
}
} // namespace shop

// NOLINTNEXTLINE(bugprone-exception-escape): only a negative amount throws
int main(int argc, char **argv)
{
    try {
        shop::sell(-argc);
    } catch (int) {
        shop::apologise(argv[0]);
    }
    shop::sell(argc);
    shop::sink = 0;
}
