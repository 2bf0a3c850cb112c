/* Stays inside two spans while it emits some 24 MiB: marks, and short spans of the inner's name. */
#include <tracebus/bus.h>

int main(void)
{
    static uint64_t noise[125];
    tbus_open(NULL);
    TBUS_SCOPE("outer");
    TBUS_BEGIN("over");
    TBUS_MARK("start");
    TBUS_END("over");
    TBUS_BEGIN("inner");
    for (uint64_t n = 0; n < 24000; n++) {
        TBUS_SCOPE("inner");
        noise[0] = n;
        TBUS_MARK("ballast", TBUS_U64("n", n), TBUS_BYTES("noise", noise, sizeof noise));
        if (n == 23000)
            TBUS_MARK("here");
    }
    TBUS_END("inner");
    return 0;
}
