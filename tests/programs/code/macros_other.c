#include "macros.h"

void in_other_unit(void)
{
    in_header(2);
}
