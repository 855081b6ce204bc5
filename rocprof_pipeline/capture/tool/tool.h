/* What the files of the tool library offer each other.
 *
 * A block is one stretch of capture, with one request and one spool: a whole process under
 * `record`, or one `with rp.capture()`. */
#pragma once

#include <pthread.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "sdk.h"
#include "spool.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define complain(format, ...) dprintf(STDERR_FILENO, "rocprof-pipeline: " format "\n", __VA_ARGS__)

enum { NS_PER_S = 1000000000, DIMENSIONS = 6 };

/* The SDK's clock. */
static inline uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (uint64_t)now.tv_sec * NS_PER_S + now.tv_nsec;
}

/* A deadline for pthread_cond_timedwait. */
static inline struct timespec after_ns(uint64_t wait) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    wait += now.tv_nsec;
    return (struct timespec){now.tv_sec + wait / NS_PER_S, wait % NS_PER_S};
}

/* Orders the nodes of a tsearch tree by the ID that each starts with. */
static inline int by_id(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* owner.c. A forked child has its parent's state without its threads, and must leave it alone.
 * `forked` is for callbacks. `is_child` is slower, and also sees a child of vfork. */
void take_ownership(void);
bool has_owner(void);
bool forked(void);
bool is_child(void);

/* request.c */
struct intervals {
    size_t count;
    uint64_t (*bounds)[2];
};

struct request {
    char *lines, *end;
    regex_t *include, *exclude;
    struct intervals gpus, dispatches, iterations;
    uint64_t rotate_every, rotate_by_kernel, interval_ns, patience_ns;
    bool counts;
};

struct request *request_parse(const char *text);
void request_free(struct request *);
const char *request_next(const struct request *, const char *key, const char *previous);
bool intervals_admit(const struct intervals *, uint64_t number);

/* process.c */
extern struct agent {
    struct sdk_agent stated;
    struct config *configs;
    size_t config_count;
    uint64_t turn;
} *agents;
extern size_t agent_count;

void process_inspect(void);
int agents_query(void);
struct agent *agent_of(handle id);
uint64_t node_of(handle id);
bool agent_selected(const struct agent *, const struct request *);
void process_describe(const struct request *);

/* obstacles.c. Null if there is none. */
const char *counting_obstacle(void);

/* configs.c */
struct counter {
    handle id;
    char *name;
    uint64_t dimension_ids[DIMENSIONS];
    bool has_dimension[DIMENSIONS];
};

struct config {
    handle id;
    struct counter *counters;
    size_t counter_count;
    uint64_t layout_id, *instance_ids; /* The layout that was last spooled. */
    size_t instance_count;
};

int configs_create(const struct request *);
void configs_free(void);

/* samples.c */
void samples_spool(struct config *, const struct dispatch *, const struct sdk_sample *, size_t);

/* kernels.c */
struct kernel {
    uint64_t id, vgpr_count, accum_vgpr_count, sgpr_count, lds_bytes, scratch_bytes;
    char *symbol;
    uint64_t block, launches, turn;
    bool selected;
};

void kernel_loaded(const struct sdk_kernel_symbol *);
struct kernel *kernel_launched(uint64_t id, const struct request *, uint64_t block);

/* dispatches.c */
int dispatches_configure(handle context);
int counting_configure(struct service *);
void dispatches_admit(const struct request *, bool counting);
void dispatches_drain(void);

/* calls.c */
int calls_configure(const struct request *);
void calls_start(const struct request *);
void calls_stop(void);
uint64_t outermost_call(void);

/* copies.c */
buffer_callback on_copies;

/* ranges.c */
event_callback on_marker;
void ranges_guard_fork(void);
uint64_t innermost_range(void);
void ranges_spool_open(void);

/* device.c */
int device_configure(struct service *, const struct request *);
bool device_sample(const struct service *, uint64_t interval_ns);

/* timer.c */
void timer_start(const struct service *traces, const struct service *device, uint64_t interval_ns);
bool timer_wait(uint64_t ns);
void timer_stop(void);
