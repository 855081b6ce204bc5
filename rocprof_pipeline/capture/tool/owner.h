#pragma once
#include "basics.h"

/* . A forked child has its parent's state without its threads, and must leave it alone.
 * `forked` is for callbacks. `is_child` is slower, and also sees a child of vfork. */
void take_ownership(void);
bool has_owner(void);
bool forked(void);
bool is_child(void);
