/* The part of rocprofiler-sdk's C interface that the tool uses, for SDK 0.5 to 1.x.
 *
 * It is declared here so that one binary serves every release and builds without ROCm. The SDK's
 * handles are structs of one 64-bit word, which are passed just as the word would be. */
#pragma once
#include "basics.h"

typedef uint64_t handle;

enum { SDK_OLDEST = 500, SDK_1 = 10000, SDK_1_2_1 = 10201, SDK_2 = 20000 };

enum {
    STATUS_OK = 0,
    STATUS_AGENT_NOT_FOUND = 7,
    STATUS_COUNTER_NOT_FOUND = 8,
    STATUS_CONTEXT_CONFLICT = 12,
    STATUS_BUFFER_BUSY = 14,
    STATUS_CONFIGURATION_LOCKED = 16,
    STATUS_INVALID_ARGUMENT = 19,
    STATUS_FINALIZED = 21,
    STATUS_OUT_OF_RESOURCES = 29,
    STATUS_NOT_AVAILABLE = 37,
};

/* Kinds up to KIND_MARKER_CONTROL are numbered alike in callback and in buffer tracing. */
enum { KIND_HSA_CORE = 1, KIND_HIP = 5, KIND_MARKER = 7, KIND_MARKER_CONTROL = 8 };
enum { CALLBACK_CODE_OBJECT = 10, CALLBACK_DISPATCH = 12, BUFFER_COPY = 10 };
enum { PHASE_ENTER = 1, PHASE_EXIT = 2 };
enum { CODE_OBJECT_LOAD = 1, CODE_OBJECT_KERNEL_SYMBOL = 2 };
enum { STORED_IN_FILE = 1, STORED_IN_MEMORY = 2 };
enum { DISPATCH_ENQUEUE = 1, DISPATCH_COMPLETE = 2 };
enum { METHOD_STOCHASTIC = 1, METHOD_HOST_TRAP = 2, UNIT_CYCLES = 2, UNIT_TIME = 3 };
enum { POWERS_OF_TWO = 1, PC_HOST_TRAP = 2, PC_STOCHASTIC = 3 };
enum { MARK, RANGE_PUSH, RANGE_POP, RANGE_START, RANGE_STOP };
enum { PROFILER_PAUSE, PROFILER_RESUME };
enum { HSA_INIT, HSA_SHUT_DOWN };
enum { HSA_TABLE = 1, APPEND_DEFINITION = 2, VISIBLE_TO_HSA = 1 };
enum { CATEGORY_TRACING = 1, CATEGORY_PC_SAMPLING = 2, CATEGORY_COUNTERS = 3, COUNTER_VALUE = 2 };
enum { AGENT_GPU = 2, AGENT_VERSION = 1, COUNTER_INFO_VERSION = 1, BUFFER_LOSSLESS = 2 };

#define AGENT_NUMBERS(X)                                                                          \
    X(uint32_t, cpu_cores_count) X(uint32_t, simd_count) X(uint32_t, mem_banks_count)             \
    X(uint32_t, caches_count) X(uint32_t, io_links_count) X(uint32_t, cpu_core_id_base)           \
    X(uint32_t, simd_id_base) X(uint32_t, max_waves_per_simd) X(uint32_t, lds_size_in_kb)         \
    X(uint32_t, gds_size_in_kb) X(uint32_t, num_gws) X(uint32_t, wave_front_size)                 \
    X(uint32_t, num_xcc) X(uint32_t, cu_count) X(uint32_t, array_count)                           \
    X(uint32_t, num_shader_banks) X(uint32_t, simd_arrays_per_engine)                             \
    X(uint32_t, cu_per_simd_array) X(uint32_t, simd_per_cu) X(uint32_t, max_slots_scratch_cu)     \
    X(uint32_t, gfx_target_version) X(uint16_t, vendor_id) X(uint16_t, device_id)                 \
    X(uint32_t, location_id) X(uint32_t, domain) X(uint32_t, drm_render_minor)                    \
    X(uint32_t, num_sdma_engines) X(uint32_t, num_sdma_xgmi_engines)                              \
    X(uint32_t, num_sdma_queues_per_engine) X(uint32_t, num_cp_queues)                            \
    X(uint32_t, max_engine_clk_ccompute) X(uint32_t, max_engine_clk_fcompute)                     \
    X(uint32_t, sdma_fw_version) X(uint32_t, fw_version) X(uint32_t, capability)                  \
    X(uint32_t, cu_per_engine) X(uint32_t, max_waves_per_cu) X(uint32_t, family_id)               \
    X(uint32_t, workgroup_max_size) X(uint32_t, grid_max_size) X(uint64_t, local_mem_size)        \
    X(uint64_t, hive_id) X(uint64_t, gpu_id)

#define AGENT_FIELD(type, name) type name;

struct sdk_agent {
    uint64_t size;
    handle id;
    uint32_t type;
    AGENT_NUMBERS(AGENT_FIELD)
    uint32_t workgroup_max_dim[3], grid_max_dim[3];
    const void *mem_banks, *caches, *io_links;
    const char *name, *vendor_name, *product_name, *model_name;
    uint32_t node_id, logical_node_id, logical_node_type_id;
    uint32_t runtime_visibility; /* Padding in SDK 0.5, whose agent ends here. */
};

struct sdk_code_object {
    uint64_t size, code_object_id;
    handle agent_id, hsa_agent;
    const char *uri;
    uint64_t load_base, load_size, load_delta;
    uint32_t storage_type;
    union {
        int storage_file;
        const void *memory_base;
    };
    uint64_t memory_size;
};

struct sdk_kernel_symbol {
    uint64_t size, kernel_id, code_object_id;
    const char *kernel_name;
    uint64_t kernel_object;
    uint32_t kernarg_segment_size, kernarg_segment_alignment;
    uint32_t group_segment_size, private_segment_size;
    uint32_t sgpr_count, arch_vgpr_count, accum_vgpr_count;
};

struct sdk_dispatch_info {
    uint64_t size;
    handle agent_id, queue_id;
    uint64_t kernel_id, dispatch_id;
    uint32_t private_segment_size, group_segment_size, workgroup_size[3], grid_size[3];
    uint8_t reserved_padding[56];
};

struct sdk_dispatch_data {
    uint64_t size, start_timestamp, end_timestamp;
    struct sdk_dispatch_info dispatch_info;
};

struct sdk_counting_data {
    uint64_t size, correlation_id[2], start_timestamp, end_timestamp;
    struct sdk_dispatch_info dispatch_info;
};

struct sdk_sample {
    uint64_t id;
    double counter_value;
    uint64_t dispatch_id, user_data;
    handle agent_id;
};

struct sdk_counter_info {
    handle id;
    const char *name, *description, *block, *expression;
    uint8_t is_constant;
};

struct sdk_dimension {
    const char *name;
    size_t instance_size;
    uint64_t id;
};

/* SDK 1 added a third word to the correlation IDs of callback records: the ancestor. */
#define CALLBACK_RECORD(words)                                                                    \
    {                                                                                             \
        handle context_id;                                                                        \
        uint64_t thread_id, correlation_id[words];                                                \
        uint32_t kind, operation, phase;                                                          \
        const void *payload;                                                                      \
    }
struct sdk_callback_0 CALLBACK_RECORD(2);
struct sdk_callback_1 CALLBACK_RECORD(3);

struct sdk_copy_record {
    uint64_t size;
    uint32_t kind, operation;
    uint64_t correlation_id[2], thread_id, start_timestamp, end_timestamp;
    handle dst_agent_id, src_agent_id;
    uint64_t bytes;
};

struct sdk_pc_offer {
    uint64_t size;
    uint32_t method, unit;
    uint64_t min_interval, max_interval, flags;
};

/* `pc` is a code object and an offset in it. */
struct sdk_host_trap {
    uint64_t size, hw_id, pc[2], exec_mask, timestamp, dispatch_id, correlation_id[2];
    uint32_t workgroup_id[3];
    uint8_t wave_in_group;
};

/* The bits above the first of `wave_issued` are the type of the instruction. */
struct sdk_stochastic {
    uint64_t size;
    uint8_t flags, wave_in_group, wave_issued;
    uint64_t hw_id, pc[2], exec_mask;
    uint32_t workgroup_id[3], wave_count;
    uint64_t timestamp, dispatch_id, correlation_id[2];
    uint32_t snapshot;
};

struct sdk_header {
    uint32_t category, kind;
    const void *payload;
};

struct sdk_marker_data {
    uint64_t size;
    union {
        const char *message;
        uint64_t range_id, thread_id;
    } args;
};

struct sdk_configure_result {
    size_t size;
    int (*initialize)(void *end_early, void *data);
    void (*finalize)(void *data);
    void *tool_data;
};

typedef int agents_callback(int version, const struct sdk_agent **agents, size_t count, void *);
typedef int counters_callback(handle agent, const handle *counters, size_t count, void *);
typedef int dimensions_callback(handle counter, const struct sdk_dimension *, size_t count, void *);
typedef void buffer_callback(handle context, handle buffer, const struct sdk_header **,
                             size_t count, void *, uint64_t dropped);
typedef void choice_callback(struct sdk_counting_data, handle *config, uint64_t *user, void *);
typedef void samples_callback(struct sdk_counting_data, const struct sdk_sample *, size_t count,
                              uint64_t user, void *);
typedef void device_callback(handle context, handle agent, int (*choose)(handle, handle), void *);
typedef int offers_callback(const struct sdk_pc_offer *, size_t count, void *);
typedef void table_callback(int table, uint64_t version, uint64_t instance, void **, uint64_t,
                            void *);
typedef int argument_callback(int kind, int operation, uint32_t number, const void *address,
                              int32_t indirections, const char *type, const char *name,
                              const char *value, int32_t dereferences, void *);

/* A function that this release lacks returns STATUS_NOT_AVAILABLE, or else is null. */
extern struct sdk {
    uint32_t version;
    const char *path;
    int (*query_available_agents)(int version, agents_callback *, size_t size, void *);
    int (*create_context)(handle *context);
    int (*start_context)(handle context);
    int (*stop_context)(handle context);
    int (*create_buffer)(handle context, size_t size, size_t watermark, int policy,
                         buffer_callback *, void *, handle *buffer);
    int (*flush_buffer)(handle buffer);
    int (*configure_buffer_tracing_service)(handle context, int kind, const int32_t *operations,
                                            size_t count, handle buffer);
    int (*configure_callback_tracing_service)(handle context, int kind, const int32_t *operations,
                                              size_t count, void (*callback)(void), void *);
    int (*configure_callback_dispatch_counting_service)(handle context, choice_callback *, void *,
                                                        samples_callback *, void *);
    int (*configure_device_counting_service)(handle context, handle buffer, handle agent,
                                             device_callback *, void *);
    /* SDK 0.5 takes only the first three arguments, and ignores the others. */
    int (*sample_device_counting_service)(handle context, uint64_t user, int flags,
                                          struct sdk_sample *, size_t *count);
    int (*query_pc_sampling_agent_configurations)(handle agent, offers_callback *, void *);
    int (*configure_pc_sampling_service)(handle context, handle agent, int method, int unit,
                                         uint64_t interval, handle buffer, int flags);
    int (*iterate_agent_supported_counters)(handle agent, counters_callback *, void *);
    int (*query_counter_info)(handle counter, int version, struct sdk_counter_info *);
    int (*iterate_counter_dimensions)(handle counter, dimensions_callback *, void *);
    int (*load_counter_definition)(const char *yaml, size_t size, int flags);
    int (*at_intercept_table_registration)(table_callback *, int tables, void *);
    int (*create_counter_config)(handle agent, handle *counters, size_t count, handle *config);
    int (*query_record_counter_id)(uint64_t instance, handle *counter);
    int (*query_record_dimension_position)(uint64_t instance, uint64_t dimension, size_t *);
    int (*query_buffer_tracing_kind_operation_name)(int kind, int32_t operation, const char **name,
                                                    uint64_t *length);
    void (*iterate_callback_tracing_kind_operation_args)(void);
    const char *(*get_status_name)(int status);
    char *(*demangle)(const char *name, char *, size_t *, int *status);
} sdk;

/* A callback record of either layout. */
struct event {
    uint64_t thread_id, correlation_id, parent_id;
    uint32_t kind, operation, phase;
    const void *payload;
    uint64_t *kept; /* A word that lasts from the enter to the exit phase. */
    const void *record;
};

typedef void event_callback(const struct event *);

/* A context, with its buffer if it needs one. It stays zero if it was never configured. */
struct service {
    handle context, buffer;
};

bool sdk_bind(uint32_t version, const void *caller);
const char *sdk_status_name(int status);
int sdk_trace(handle context, int kind, const int32_t *operations, size_t count, event_callback *);
void sdk_arguments(const struct event *, argument_callback *, void *data);
uint64_t sdk_returned(const struct event *);
int sdk_create_buffered(struct service *, buffer_callback *);
void sdk_flush(const struct service *);
void sdk_stop(const struct service *);
