// C++ that knows nothing of tracebus: names, exceptions, tail calls and coroutines.
#include <ucontext.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

/* Not static, or the compiler may change their arguments. */
#ifdef __clang__
#pragma clang diagnostic ignored "-Wmissing-prototypes"
#endif
#define PROBED __attribute__((noinline, used))

static volatile long sum;

namespace shop
{
struct Till {
    PROBED void ring(int price)
    {
        sum += price;
    }
    PROBED void ring(const std::string &item) const
    {
        sum += item[0];
    }
    PROBED std::string receipt()
    {
        return std::to_string(sum);
    }
    PROBED bool operator==(const Till &other) const
    {
        return sum += &other == this;
    }
    PROBED void open()
    {
        sum += 2;
    }
};

struct Door {
    PROBED virtual void open()
    {
        sum += 3;
    }
};

inline namespace v2
{
PROBED bool count(const std::vector<Till *> &tills, size_t most)
{
    return sum += tills.size() < most;
}

PROBED bool count(const std::vector<Door *> &doors, unsigned most)
{
    return sum += doors.size() > most;
}
} // namespace v2

template <typename Key, typename Value> PROBED Value look_up(Key key)
{
    return sum += key;
}
} // namespace shop

PROBED void check(int amount)
{
    if (amount < 0)
        throw std::range_error("negative");
    sum += amount;
}

PROBED void pay(int amount)
{
    std::string note(100, 'x');
    check(amount);
    sum += note[9];
}

// These four end in jumps: within the program, to the C library, to another library, and to
// anywhere.
PROBED void forward(int amount)
{
    sum++;
    check(amount);
}

PROBED void nap(unsigned microseconds)
{
    usleep(microseconds);
}

PROBED void flush(std::ostream &stream)
{
    stream.flush();
}

PROBED void dispatch(void (*function)(int), int amount)
{
    function(amount);
}

static ucontext_t scheduler, fibers[2];

PROBED void yield(int fiber)
{
    swapcontext(&fibers[fiber], &scheduler);
    sum = 10 * sum + fiber + 1;
}

static void run_fibers()
{
    static char stacks[2][1 << 16];
    void (*const starts[])() = {[] {
                                    yield(0);
                                    sum += 5;
                                },
                                [] {
                                    yield(1);
                                    sum *= 3;
                                }};
    for (int i = 0; i < 2; i++) {
        getcontext(&fibers[i]);
        fibers[i].uc_stack = {stacks[i], 0, sizeof stacks[i]};
        fibers[i].uc_link = &scheduler;
        makecontext(&fibers[i], starts[i], 0);
    }
    for (int turn = 0; turn < 4; turn++)
        swapcontext(&scheduler, &fibers[turn % 2]);
}

int main(int argc, char **argv)
{
    if (strcmp(argv[1], "names") == 0) {
        shop::Till till;
        till.ring(argc);
        till.ring(till.receipt());
        sum += till == shop::Till();
        shop::look_up<int, long>(argc);
        shop::look_up<char, int>(argv[1][0]);
        shop::count(std::vector<shop::Till *>(argc), argc);
        shop::count(std::vector<shop::Door *>(argc), argc);
        till.open();
        shop::Door().open();
    } else if (strcmp(argv[1], "fibers") == 0) {
        run_fibers();
    } else {
        for (void (*volatile function)(int) : {pay, forward}) {
            for (int amount : {1, -1, 2}) {
                try {
                    function(amount);
                } catch (const std::range_error &) {
                    sum += 1000;
                }
            }
        }
        nap(20000 + argc);
        flush(std::cout);
    }
    printf("%ld\n", sum);
}
