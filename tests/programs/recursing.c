/* One thread whose spans recur deeply, with marks and counters among them: `recursing DEPTH`. */
#include <stdlib.h>
#include <tracebus/bus.h>

static void walk(long depth)
{
    TBUS_SCOPE("walk", TBUS_I64("depth", depth));
    TBUS_MARK("visit");
    if (depth == 0) {
        TBUS_SCOPE("leaf");
        TBUS_COUNTER("level", random());
        return;
    }
    walk(depth - 1);
    walk(depth - 1);
}

int main(int argc, char **argv)
{
    if (argc != 2 || tbus_open(NULL) != 0)
        return 2;
    TBUS_SCOPE("main");
    walk(strtol(argv[1], NULL, 10));
    return 0;
}
