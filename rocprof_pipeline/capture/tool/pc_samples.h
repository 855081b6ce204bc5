#pragma once
#include "request.h"
#include "sdk.h"

/* The interval holds for the life of the process. `only` is the request if no other will follow. */
void pc_samples_configure(uint64_t interval_ns, const struct request *only);
int pc_samples_start(const struct request *);
void pc_samples_flush(void);
void pc_samples_stop(void);
