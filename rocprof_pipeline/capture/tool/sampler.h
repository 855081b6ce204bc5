#pragma once
#include "request.h"
#include "sdk.h"

int sampler_configure(const struct request *);
/* With an interval of 0 the thread only flushes. */
void sampler_start(uint64_t interval_ns);
void sampler_stop(void);
