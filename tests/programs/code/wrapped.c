/* Requests that are slow for two reasons, both of which wait in one function of the program. */
#include <time.h>
#include <tracebus/bus.h>

static volatile int turns; /* keeps the calls apart, and from becoming jumps */

__attribute__((noinline)) static void sleep_a_while(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 150000000}, NULL);
    turns++;
}

__attribute__((noinline)) static void retry_upload(void)
{
    sleep_a_while();
    turns += 2;
}

__attribute__((noinline)) static void throttle_client(void)
{
    sleep_a_while();
    turns += 3;
}

int main(void)
{
    tbus_open(NULL);
    sleep_a_while();
    for (int i = 0; i < 400; i++) {
        TBUS_SCOPE("request");
        if (i % 200 == 50)
            retry_upload();
        if (i % 200 == 150)
            throttle_client();
    }
}
