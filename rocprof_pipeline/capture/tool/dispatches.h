#pragma once
#include "request.h"
#include "sdk.h"

void kernel_loaded(const struct sdk_kernel_symbol *);
int dispatches_configure(handle context);
int counting_configure(struct service *);
void dispatches_admit(const struct request *, bool counting);
void dispatches_drain(void);
/* In this block. It is known only under PC sampling, whose records come after the completion. */
bool dispatch_was_selected(uint64_t dispatch_id);
