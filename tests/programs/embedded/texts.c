/* Texts that end at the edge of their memory, as C and as C++. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <tracebus/bus.h>
#include <unistd.h>
#ifdef __cplusplus
#include <string>
#include <string_view>
#endif

struct account {
    char currency[4];
    char secret[8];
};

struct trailing {
    int number;
    char code[4];
};

struct old_flexible {
    int size;
    char text[1];
};

static void arrays(char *edge)
{
    struct account account = {{'E', 'U', 'R', 'O'}, "secret"};
    TBUS_MARK("member", TBUS_STR("text", account.currency));
    account.currency[2] = '\0';
    TBUS_MARK("shorter", TBUS_STR("text", account.currency));

    struct trailing *last = (struct trailing *)(void *)edge - 1;
    memcpy(last->code, "PESO", sizeof last->code); /* NOLINT(bugprone-not-null-terminated-result) */
    const struct trailing *next = last;
    TBUS_MARK("trailing", TBUS_STR("text", (next++)->code));
    if (next != last + 1)
        abort();

    static const char rows[2][3] = {{'a', 'b', 'c'}, {'d', 'e', 'f'}};
    TBUS_MARK("row", TBUS_STR("text", rows[0]));

    struct old_flexible *volatile flexible = (struct old_flexible *)(void *)(edge - 64);
    memcpy(edge - 60, "flexible", 9);
    TBUS_MARK("flexible", TBUS_STR("text", flexible->text));
}

/* Every length, at every alignment, with nothing readable after it. */
static void lengths(char *edge)
{
    for (size_t size = 0; size < 70; size++) {
        char *text = edge - size - 1;
        for (size_t i = 0; i < size; i++)
            text[i] = (char)('0' + i);
        text[size] = '\0';
        char *copy = strdup(text);
        TBUS_MARK("length", TBUS_STR("text", text), TBUS_STR("copy", copy));
        free(copy);
    }
}

int main(void)
{
    tbus_open(NULL);
    size_t page = (size_t)getpagesize();
    char *map =
        (char *)mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(map + page, page, PROT_NONE);
    arrays(map + page);
    lengths(map + page);
#ifdef __cplusplus
    std::string text("with\0nul", 8);
    TBUS_MARK("string", TBUS_STR("text", text));
    TBUS_MARK("temporary", TBUS_STR("text", std::string(40, 'x') + "y"));
    TBUS_MARK("view", TBUS_STR("text", std::string_view(text).substr(1, 2)));
    TBUS_MARK("empty", TBUS_STR("text", std::string_view()));
#endif
    return 0;
}
