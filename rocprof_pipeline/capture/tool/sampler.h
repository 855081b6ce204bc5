#pragma once
#include "request.h"
#include "sdk.h"

int device_configure(struct service *, const struct request *);
void timer_start(const struct service *traces, const struct service *device, uint64_t interval_ns);
void timer_stop(void);
