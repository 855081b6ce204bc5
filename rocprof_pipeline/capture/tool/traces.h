#pragma once
#include "request.h"
#include "sdk.h"

/* `always` is a context that is never stopped. `only` is the request if no other will follow. */
int traces_configure(handle always, const struct request *only);
void traces_start(const struct request *);
/* Copies wait in the SDK's buffer, which a kill would lose. */
void traces_flush(void);
void traces_stop(void);
void ranges_guard_fork(void);
/* For ranges that do not come through the SDK. */
void range_push(const char *message);
void range_pop(void);

/* Whether roctxProfilerPause held for a thread at some time. Thread 0 is the whole process. */
bool is_paused(uint64_t thread_id, uint64_t ns);
uint64_t cause_of_launch(uint64_t stated);
