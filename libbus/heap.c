#include "libbus/state.h"
