#include <tracebus/bus.h>

int main(void)
{
    tbus_open(NULL);
    for (int i = 1; i <= 2; i++) {
        TBUS_SCOPE("greet", TBUS_I64("round", i));
        TBUS_MARK("hello", TBUS_STR("to", "world"));
    }
}
