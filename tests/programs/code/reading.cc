// Waits for its input inside a library other than libc.
#include <iostream>
#include <tracebus/bus.h>

__attribute__((noinline)) static bool has_reply()
{
    return std::cin.peek() != EOF;
}

int main()
{
    std::ios::sync_with_stdio(false);
    tbus_open(nullptr);
    TBUS_SCOPE("request");
    return has_reply();
}
