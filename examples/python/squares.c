/* The C half of client.py: answers each line "FLOW NUMBER" with the number's square. */
#include <stdio.h>
#include <stdlib.h>
#include <tracebus/bus.h>

int main(void)
{
    tbus_open(NULL);
    for (char line[64], *rest; fgets(line, sizeof line, stdin); fflush(stdout)) {
        uint64_t flow = strtoull(line, &rest, 10);
        long number = strtol(rest, NULL, 10);
        TBUS_SCOPE("squares.compute", TBUS_I64("number", number));
        TBUS_FLOW_STEP("square", flow);
        printf("%ld\n", number * number);
    }
    return 0;
}
