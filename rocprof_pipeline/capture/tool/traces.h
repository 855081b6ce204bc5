#pragma once
#include "request.h"
#include "sdk.h"

int calls_configure(const struct request *);
void calls_start(const struct request *);
void calls_stop(void);
uint64_t outermost_call(void);
event_callback on_marker;
void ranges_guard_fork(void);
uint64_t innermost_range(void);
void ranges_spool_open(void);
buffer_callback on_copies;
