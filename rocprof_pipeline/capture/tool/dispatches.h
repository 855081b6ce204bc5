#pragma once
#include "request.h"
#include "sdk.h"

void kernel_loaded(const struct sdk_kernel_symbol *);
int dispatches_configure(handle context);
int counting_configure(struct service *);
void dispatches_admit(const struct request *, bool counting);
void dispatches_drain(void);
