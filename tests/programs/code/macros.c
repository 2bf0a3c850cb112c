/* The macros in awkward places and with awkward arguments, as C and as C++. */
#ifdef __cplusplus
#include <atomic>
#include <stdexcept>
#include <string>
#define ATOMIC(type) std::atomic<type>
#else
#include <stdbool.h>
#define ATOMIC(type) _Atomic(type)
#endif

/* A program's own macros must not reach into the header's. */
#define MORE (
#define BARE (
#define cleanup (
#define unused (

#include "macros.h"

enum colour {
    RED = 3
};

struct label {
    char text[8];
};

static struct label make_label(void)
{
    struct label label = {"label"};
    return label;
}

static void jumps(int choice)
{
    switch (choice) {
    case 0:
        TBUS_MARK("case");
        break;
    default: {
        TBUS_SCOPE("default");
        goto out;
    }
    }
    if (choice)
        TBUS_MARK("never");
    else
        TBUS_MARK("else");
out:
    TBUS_MARK("out");
}

static void arguments(void)
{
    static ATOMIC(long) shared;
    static volatile float level = 0.5F;
    struct {
        unsigned bits : 3;
    } packed = {5};
    bool yes = true;
    char letter = 'a';
    int calls = 0;
    shared = -4;
    TBUS_COUNTER("bool", yes);
    TBUS_COUNTER("char", letter);
    TBUS_COUNTER("enum", RED);
    TBUS_COUNTER("atomic", shared);
    TBUS_COUNTER("volatile", level);
    TBUS_COUNTER("bits", packed.bits);
    TBUS_COUNTER("once", ++calls);
    TBUS_MARK("comma", TBUS_I64("calls", (++calls, calls)));
    TBUS_MARK("function", TBUS_PTR("named", jumps), TBUS_PTR("pointer", &jumps),
              TBUS_PTR("null", NULL));
    TBUS_MARK("temporary", TBUS_STR("text", make_label().text));
}

#ifdef __cplusplus
enum class Size : unsigned char {
    LARGE = 9
};

/* Spoils its text as it goes, as a string's allocator may. */
struct Fleeting {
    std::string text = std::string(40, 'x');
    ~Fleeting()
    {
        *static_cast<volatile char *>(&text[0]) = '!';
    }
};

static void only_in_cxx()
{
    TBUS_MARK("c_str", TBUS_STR("text", Fleeting().text.c_str()), TBUS_PTR("null", nullptr));
    TBUS_COUNTER("enum class", Size::LARGE);
    TBUS_COUNTER("template", (scaled<double, 2>(0.25)));
    scaled<int, 3>(-1);
    auto fail = [](auto code) {
        TBUS_SCOPE("throwing", TBUS_I64("code", code), TBUS_STR("text", Fleeting().text.c_str()));
        throw std::runtime_error("failed");
    };
    try {
        fail(7);
    } catch (const std::exception &error) {
        TBUS_MARK("caught", TBUS_STR("what", error.what()));
    }
}
#endif

int main(void)
{
    tbus_open(NULL);
    in_header(1);
    in_other_unit();
    jumps(0);
    jumps(1);
    arguments();
#ifdef __cplusplus
    only_in_cxx();
#endif
    return 0;
}
