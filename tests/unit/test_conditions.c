#include "tests/unit/unit.h"
#include "writerd/probes/instructions.h"

static void conditions_agree_with_the_processor(void **state)
{
    assert_true(condition_holds(CONDITION_ALWAYS, 0));
#ifdef __x86_64__
    const uint64_t tested = 0x8c5; /* carry, parity, zero, sign and overflow */
    for (uint64_t flags = 0; flags <= tested; flags++) {
        uint8_t verdicts[16] = {0}, *next = verdicts;
        /* The push must miss the red zone. The conditions are in the order of their opcodes. */
        __asm__ volatile("lea -128(%%rsp), %%rsp; push %1; popf; lea 128(%%rsp), %%rsp\n"
                         ".irp if, o, no, b, ae, e, ne, be, a, s, ns, p, np, l, ge, le, g\n"
                         "set\\if (%0); lea 1(%0), %0\n"
                         ".endr"
                         : "+r"(next)
                         : "r"(flags & tested)
                         : "cc", "memory");
        for (unsigned i = 0; i < sizeof verdicts; i++)
            assert_int_equal(condition_holds(CONDITION_FIRST + i, (uint32_t)flags), verdicts[i]);
    }
#endif
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(conditions_agree_with_the_processor)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
