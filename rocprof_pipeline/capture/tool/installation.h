#pragma once
#include "sdk.h"

/* Call this before the SDK reads its definitions. It returns what would still abort the program
 * once counting is configured, or null. */
const char *prepare_counting(void);
