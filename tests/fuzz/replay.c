/* Runs a fuzz target on each file of a folder, with no need for libFuzzer: replay FOLDER */
#include <err.h>
#include <glob.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/alloc.h"
#include "tests/fuzz/fuzz.h"

static void replay(const char *path)
{
    struct stat status;
    FILE *file = fopen(path, "rb");
    if (!file || fstat(fileno(file), &status) < 0)
        err(1, "%s", path);
    uint8_t *data = xrealloc(NULL, (size_t)status.st_size + 1, 1);
    LLVMFuzzerTestOneInput(data, fread(data, 1, (size_t)status.st_size, file));
    free(data);
    fclose(file);
}

int main(int argc, char **argv)
{
    glob_t inputs;
    if (argc != 2 || chdir(argv[1]) < 0 || glob("*", 0, NULL, &inputs) != 0)
        errx(2, "give a folder that holds inputs");
    for (size_t i = 0; i < inputs.gl_pathc; i++) {
        fprintf(stderr, "%s\n", inputs.gl_pathv[i]);
        replay(inputs.gl_pathv[i]);
    }
    globfree(&inputs);
    return 0;
}
