/* The list of producers has moved. */
#include "writerd/roster.h"
