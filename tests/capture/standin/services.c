/* Contexts, buffers, tracing services and names. */
#include "standin.h"

struct context contexts[CONTEXTS];
atomic_bool configuring, runtime_up;
static u64 context_count, buffer_count;

static struct buffer {
    void (*callback)(u64, u64, header **, size_t, void *, u64);
    header **headers;
    size_t count;
} buffers[CONTEXTS];
static pthread_mutex_t buffering = PTHREAD_MUTEX_INITIALIZER;

int rocprofiler_get_version(uint32_t *major, uint32_t *minor, uint32_t *patch) {
    *major = VERSION / 10000, *minor = VERSION / 100 % 100, *patch = VERSION % 100;
    return SUCCESS;
}

const char *rocprofiler_get_status_name(int status) { return STATUS_NAMES[status]; }

void (*on_hsa_table)(int, u64, u64, void **, u64, void *);

int rocprofiler_at_intercept_table_registration(void *callback, int tables, void *data) {
    REQUIRE(configuring && tables == 1);
    on_hsa_table = callback;
    return SUCCESS;
}

bool is_visible(int gpu) {
    const char *listed = getenv("ROCR_VISIBLE_DEVICES");
    return !listed || !*listed || strchr(listed, '0' + gpu);
}

int rocprofiler_query_available_agents(int version, int (*callback)(int, void **, size_t, void *),
                                       size_t size, void *data) {
    RECORD(agent_v0) agents[1 + GPUS] = {0};
    void *pointers[1 + GPUS];
    if (version != 1 || size > SIZE_agent_v0) return ERROR_INCOMPATIBLE_ABI;
    DESCRIBE_AGENTS(agents);
    for (int node = 0; node <= GPUS; node++) {
        PUT(agents[node], agent_v0, size, SIZE_agent_v0);
        PUT(agents[node], agent_v0, id, FIRST_HANDLE + node);
#if VERSION >= 600
        PUT(agents[node], agent_v0, runtime_visibility, !node || is_visible(node - 1) ? 15 : 0);
#endif
        pointers[node] = &agents[node];
    }
    return callback(version, pointers, 1 + GPUS, data);
}

int rocprofiler_create_context(u64 *id) {
    REQUIRE(configuring && !*id && context_count + 1 < CONTEXTS);
    *id = ++context_count;
    return SUCCESS;
}

static void mark(bool *chosen, const int32_t *operations, size_t count) {
    REQUIRE(configuring);
    memset(chosen, !count, OPERATIONS);
    for (size_t i = 0; i < count; i++) chosen[operations[i]] = true;
}

int rocprofiler_configure_callback_tracing_service(u64 id, int kind, const int32_t *operations,
                                                   size_t count, tracer *callback, void *data) {
    REQUIRE(!contexts[id].callbacks[kind]);
    mark(contexts[id].called[kind], operations, count);
    contexts[id].callbacks[kind] = callback;
    contexts[id].callback_data[kind] = data;
    return SUCCESS;
}

/* The contexts that are active now, one bit each. They hear of a call's end even if they stop. */
unsigned listeners(int kind, int operation) {
    unsigned listening = 0;
    for (int id = 0; id < CONTEXTS; id++)
        listening |= (contexts[id].active && contexts[id].called[kind][operation]) << id;
    return listening;
}

void call_back(unsigned listening, int kind, int operation, int phase, u64 thread, u64 correlation,
               void *payload, u64 *kept) {
    callback_record record = {0};
    PUT(record, callback_tracing_record, thread_id, thread);
    PUT(record, callback_tracing_record, correlation_id, correlation);
    PUT(record, callback_tracing_record, kind, kind);
    PUT(record, callback_tracing_record, operation, operation);
    PUT(record, callback_tracing_record, phase, phase);
    PUT(record, callback_tracing_record, payload, payload);
    for (int id = 0; id < CONTEXTS; id++)
        if (listening >> id & 1)
            contexts[id].callbacks[kind](record, kept, contexts[id].callback_data[kind]);
}

int rocprofiler_create_buffer(u64 context, size_t size, size_t watermark, int policy,
                              void *callback, void *data, u64 *id) {
    REQUIRE(configuring && !*id && policy == BUFFER_POLICY_LOSSLESS && watermark <= size);
    buffers[*id = ++buffer_count].callback = callback;
    return SUCCESS;
}

int rocprofiler_configure_buffer_tracing_service(u64 id, int kind, const int32_t *operations,
                                                 size_t count, u64 buffer) {
    mark(contexts[id].buffered[kind], operations, count);
    contexts[id].buffer = buffer;
    return SUCCESS;
}

void buffer_record(u64 id, int category, int kind, const void *payload, size_t size) {
    header *added = malloc(sizeof *added + size);
    PUT(*added, record_header, category, category);
    PUT(*added, record_header, kind, kind);
    PUT(*added, record_header, payload, memcpy(added + 1, payload, size));
    pthread_mutex_lock(&buffering);
    struct buffer *buffer = &buffers[id];
    buffer->headers = realloc(buffer->headers, (buffer->count + 1) * sizeof added);
    buffer->headers[buffer->count++] = added;
    pthread_mutex_unlock(&buffering);
}

void trace_to_buffers(int kind, int operation, const void *payload, size_t size) {
    for (struct context *context = contexts; context < contexts + CONTEXTS; context++)
        if (context->active && context->buffered[kind][operation])
            buffer_record(context->buffer, BUFFER_CATEGORY_TRACING, kind, payload, size);
}

static void *empty(void *id) {
    pthread_mutex_lock(&buffering);
    struct buffer *buffer = &buffers[(u64)id];
    if (buffer->count) buffer->callback(0, (u64)id, buffer->headers, buffer->count, NULL, 0);
    while (buffer->count) free(buffer->headers[--buffer->count]);
    pthread_mutex_unlock(&buffering);
    return NULL;
}

int rocprofiler_flush_buffer(u64 id) {
    pthread_t thread;
    REQUIRE(!configuring && id && id <= buffer_count);
    pthread_create(&thread, NULL, empty, (void *)id);
    return pthread_join(thread, NULL);
}

static const struct function *function_of(int kind, int operation) {
    for (const struct function *known = FUNCTIONS; known < FUNCTIONS + COUNT(FUNCTIONS); known++)
        if (known->kind == kind && known->id == operation) return known;
    return NULL;
}

int rocprofiler_query_buffer_tracing_kind_operation_name(int kind, int32_t operation,
                                                         const char **name, u64 *length) {
    const struct function *function = operation < OPERATIONS ? function_of(kind, operation) : NULL;
    if (!function) return ERROR_OPERATION_NOT_FOUND;
    *length = strlen(*name = function->name);
    return SUCCESS;
}

/* Argument number N has the value N + 10, in text that is gone after the callback. */
int rocprofiler_iterate_callback_tracing_kind_operation_args(
    callback_record record,
    int (*callback)(int, int, uint32_t, void *, int32_t, char *, const char *, char *, int32_t,
                    void *),
    int32_t dereferences, void *data) {
    int kind, operation;
    memcpy(&kind, AT(record, callback_tracing_record, kind), sizeof kind);
    memcpy(&operation, AT(record, callback_tracing_record, operation), sizeof operation);
    const char *const *names = function_of(kind, operation)->arguments;
    for (uint32_t number = 0; names[number]; number++) {
        char value[16];
        sprintf(value, "%u", number + 10);
        if (callback(kind, operation, number, NULL, 0, "m", names[number], value, 0, data)) break;
    }
    return SUCCESS;
}
