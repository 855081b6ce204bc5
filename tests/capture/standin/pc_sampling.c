/* Code objects and PC sampling: by host trap on the first GPU, and both ways on the second. */
#include <fcntl.h>

#include "standin.h"

/* The image is loaded from its ELF address FIRST_ADDRESS on. */
enum { CODE_OBJECT = 2, LOAD_BASE = 0x70000000, FIRST_ADDRESS = 0x100 };

bool pc_sampling_configured;
u64 sampled_addresses[5]; /* Each dispatch is sampled once at each, up to a 0. */

/* The storage is gone once the callback has returned. */
void load_code_object(const char *path, bool from_file) {
#define LOADED(field, value) PUT(data, callback_tracing_code_object_load_data, field, value)
    RECORD(callback_tracing_code_object_load_data) data = {{sizeof data}};
    int file = open(path, O_RDONLY), kind = CALLBACK_TRACING_CODE_OBJECT;
    off_t size = lseek(file, 0, SEEK_END);
    char *image = malloc(size);
    REQUIRE(pread(file, image, size, 0) == size);
    LOADED(code_object_id, CODE_OBJECT), LOADED(load_base, LOAD_BASE);
    LOADED(load_delta, LOAD_BASE - FIRST_ADDRESS);
    if (from_file) {
        LOADED(storage_type, CODE_OBJECT_STORAGE_TYPE_FILE), LOADED(storage_file, file);
    } else {
        LOADED(storage_type, CODE_OBJECT_STORAGE_TYPE_MEMORY);
        LOADED(memory_base, image), LOADED(memory_size, size);
    }
    call_back(listeners(kind, CODE_OBJECT_LOAD), kind, CODE_OBJECT_LOAD, CALLBACK_PHASE_LOAD,
              gettid(), 0, &data, &(u64){0});
    free(memset(image, 0, size));
    close(file);
}

static bool is_enabled(void) { return getenv("ROCPROFILER_PC_SAMPLING_BETA_ENABLED"); }

int rocprofiler_query_pc_sampling_agent_configurations(u64 agent,
                                                       int (*callback)(void *, size_t, void *),
                                                       void *data) {
#define OFFER(n, field, value) PUT(offers[n], pc_sampling_configuration, field, value)
    RECORD(pc_sampling_configuration) offers[2] = {0};
    if (!is_enabled()) return ERROR_NOT_IMPLEMENTED;
    if (getenv("STANDIN_OLD_DRIVER")) return ERROR_INCOMPATIBLE_KERNEL;
    OFFER(0, method, PC_SAMPLING_METHOD_HOST_TRAP), OFFER(0, unit, PC_SAMPLING_UNIT_TIME);
    OFFER(0, min_interval, 1), OFFER(0, max_interval, UINT64_MAX);
    OFFER(1, method, PC_SAMPLING_METHOD_STOCHASTIC), OFFER(1, unit, PC_SAMPLING_UNIT_CYCLES);
    OFFER(1, min_interval, 256), OFFER(1, max_interval, 1u << 31), OFFER(1, flags, 1);
    return callback(offers, agent - FIRST_HANDLE, data);
}

/* With counters in another context, the real SDK agrees and the GPU may hang. */
int rocprofiler_configure_pc_sampling_service(u64 id, u64 agent, int method, int unit, u64 interval,
                                              u64 buffer, int flags) {
    REQUIRE(configuring && is_enabled() && !counting_configured && interval);
    if (method == PC_SAMPLING_METHOD_STOCHASTIC)
        REQUIRE(unit == PC_SAMPLING_UNIT_CYCLES && interval >= 256 && !(interval & (interval - 1)));
    else
        REQUIRE(unit == PC_SAMPLING_UNIT_TIME);
    pc_sampling_configured = true;
    contexts[id].pc_methods[agent - FIRST_HANDLE - 1] = method;
    contexts[id].buffer = buffer;
    return SUCCESS;
}

/* Sample N is of XCC 3, engine 2, CU 5, SIMD 1 and slot N, and of wave N in workgroup (7, 8, 9). */
#define PLACE(record, type)                                                                       \
    memcpy(AT(record, type, pc), (u64[]){CODE_OBJECT, sampled_addresses[n] - FIRST_ADDRESS}, 16), \
    memcpy(AT(record, type, workgroup_id), (uint32_t[]){7, 8, 9}, 12),                            \
    PUT(record, type, hw_id, 3 | n << 6 | 1 << 13 | 5 << 19 | 2 << 24),                           \
    PUT(record, type, exec_mask, UINT64_MAX >> n), PUT(record, type, timestamp, now()),           \
    PUT(record, type, dispatch_id, dispatch), PUT(record, type, wave_in_group, n)

/* The first wave issues a VALU instruction, and the others wait for memory. */
static void sample_pc(const struct context *context, int gpu, u64 dispatch, u64 n) {
    RECORD(pc_sampling_record_host_trap_v0) trap = {{sizeof trap}};
    RECORD(pc_sampling_record_stochastic_v0) drawn = {{sizeof drawn}};
    PLACE(trap, pc_sampling_record_host_trap_v0), PLACE(drawn, pc_sampling_record_stochastic_v0);
#define DRAWN(field, value) PUT(drawn, pc_sampling_record_stochastic_v0, field, value)
#define REASON(name) PC_SAMPLING_INSTRUCTION_NOT_ISSUED_REASON_##name
    DRAWN(wave_issued, n ? PC_SAMPLING_INSTRUCTION_TYPE_NO_INST << 1
                         : PC_SAMPLING_INSTRUCTION_TYPE_VALU << 1 | 1);
    DRAWN(snapshot, 1 << 16 | (n ? REASON(WAITCNT) : REASON(OTHER_WAIT))), DRAWN(wave_count, 12);
    int category = BUFFER_CATEGORY_PC_SAMPLING;
    buffer_record(context->buffer, category, PC_SAMPLING_RECORD_INVALID_SAMPLE, &(u64){8}, 8);
    if (context->pc_methods[gpu] == PC_SAMPLING_METHOD_STOCHASTIC)
        buffer_record(context->buffer, category, PC_SAMPLING_RECORD_STOCHASTIC_V0_SAMPLE, &drawn,
                      sizeof drawn);
    else
        buffer_record(context->buffer, category, PC_SAMPLING_RECORD_HOST_TRAP_V0_SAMPLE, &trap,
                      sizeof trap);
}

void sample_pcs(int gpu, u64 dispatch) {
    for (const struct context *context = contexts; context < contexts + CONTEXTS; context++)
        for (u64 n = 0; n < COUNT(sampled_addresses) && sampled_addresses[n]; n++)
            if (context->active && context->pc_methods[gpu]) sample_pc(context, gpu, dispatch, n);
}
