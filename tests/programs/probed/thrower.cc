// A plugin that throws through a function of the C program that loads it.
extern "C" int throw_through(void (*relay)(void (*)(int), int));

static void throw_if_odd(int value)
{
    if (value % 2)
        throw value;
}

int throw_through(void (*relay)(void (*)(int), int))
{
    int caught = 0;
    for (int value = 0; value < 3; value++) {
        try {
            relay(throw_if_odd, value);
        } catch (int) {
            caught++;
        }
    }
    return caught;
}
