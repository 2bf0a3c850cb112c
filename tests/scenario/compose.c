/* compose FILE: writes a segment from the lines on standard input; scenario.h describes them. */
#include "tests/unit/scenario.h"

int main(int argc, char **argv)
{
    char *lines = NULL;
    size_t size = 0;
    if (argc != 2 || getdelim(&lines, &size, '\0', stdin) < 0)
        errx(2, "usage: compose FILE <LINES");
    scenario_make(argv[1], lines);
    free(lines);
    return 0;
}
