/* A stand-in for rocprofiler-sdk and the runtimes above it, with a CPU and two simulated GPUs.
 *
 * Offsets, sizes and enum values come from "facts.h", which generate.py writes from what was
 * measured of AMD's headers. Nothing is shared with the tool. Where the real SDK would abort, hang
 * or silently lose data, this one aborts. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

typedef uint64_t u64;

struct instance {
    u64 id;
    double first, second; /* Its readings for grids of 64 and 128. */
};
struct counter {
    int gpu;
    u64 id;
    const char *name, *block, *expression;
    int event;
    unsigned dimensions; /* A bit for each of the SDK's dimension IDs. */
    size_t count;
    const struct instance *instances;
};
struct function {
    int kind, id;
    const char *name, *arguments[11];
};

#include "facts.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define RECORD(type) struct { u64 words[SIZE_##type / 8]; }
#define AT(record, type, field) ((char *)&(record) + type##__##field)
#define PUT(record, type, field, value)                                                           \
    memcpy(AT(record, type, field), &(u64){(u64)(value)},                                         \
           WIDTH_##type##__##field < 8 ? WIDTH_##type##__##field : 8)
#define REQUIRE(condition)                                                                        \
    ((condition) ? (void)0 : (fputs("stand-in SDK: not " #condition "\n", stderr), abort()))

typedef RECORD(callback_tracing_record) callback_record;
typedef RECORD(kernel_dispatch_info) dispatch_info;
typedef RECORD(dispatch_counting_service_data) counting_data;
typedef RECORD(record_counter) sample;
typedef RECORD(record_header) header;
typedef void tracer(callback_record, u64 *, void *);

enum { GPUS = 2, FIRST_HANDLE = 17441, CONTEXTS = 8, KINDS = 16, OPERATIONS = 256 };

struct context {
    atomic_bool active;
    tracer *callbacks[KINDS];
    void *callback_data[KINDS];
    bool called[KINDS][OPERATIONS], buffered[KINDS][OPERATIONS];
    u64 buffer;
    void (*choose)(counting_data, u64 *, u64 *, void *);
    void (*deliver)(counting_data, sample *, size_t, u64, void *);
    void (*choose_for_device[GPUS])(u64, u64, int (*)(u64, u64), void *);
    u64 device_configs[GPUS];
    int pc_methods[GPUS];
};

/* services.c */
extern struct context contexts[CONTEXTS];
extern atomic_bool configuring, runtime_up;
extern void (*on_hsa_table)(int, u64, u64, void **, u64, void *);
bool is_visible(int gpu);
unsigned listeners(int kind, int operation);
void call_back(unsigned listening, int kind, int operation, int phase, u64 thread, u64 correlation,
               void *payload, u64 *kept);
void buffer_record(u64 buffer, int category, int kind, const void *payload, size_t size);
void trace_to_buffers(int kind, int operation, const void *payload, size_t size);

/* counters.c */
extern _Atomic u64 id_mask;
extern atomic_bool lifelike;
extern _Atomic double last_reading;
extern bool counting_configured, limiter_off;
struct context *counting_context(void);
size_t read_samples(u64 config, int gpu, u64 dispatch, u64 grid, sample **samples);

/* pc_sampling.c */
extern bool pc_sampling_configured;
void sample_pcs(int gpu, u64 dispatch);
void load_code_object(const char *path, bool from_file);
extern u64 sampled_addresses[5];

/* runtime.c */
extern atomic_bool racing;
void configure_tools(void);
void runtime_init(void);
void runtime_shut_down(void);
void create_queue(void);
bool is_busy(void);
void load_kernels(void);
void register_kernel(u64 id, u64 code_object, const char *symbol);
void launch(int gpu, u64 kernel, u64 grid, u64 start);
void synchronize(void);
void call_hsa(int kind, int operation, u64 returned, void (*inside)(void));
void call_hip(int operation, u64 returned, void (*inside)(void));
void control_profiler(int operation, u64 thread);
void call_roctx(int operation, u64 argument, u64 returned);
void copy_to_gpu(int gpu, u64 bytes);
extern atomic_int untimed, delay_us;

static inline u64 now(void) {
    struct timespec time;
    clock_gettime(CLOCK_BOOTTIME, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}
