/* A real library's code, compiled into the program, for comparing call counts with uftrace's. */
#define XXH_INLINE_ALL
#define XXH_VECTOR 0
#include <stdio.h>
#include <xxhash.h>

int main(void)
{
    static unsigned char data[3000];
    unsigned long long sum = 0;
    for (size_t size = 0; size < sizeof data; size += 1 + size / 3)
        sum += XXH3_64bits(data, size) + XXH3_128bits(data, size).low64 + XXH32(data, size, 1);
    printf("%llx\n", sum);
    return 0;
}
