/* Counters, configs and the two counting services. */
#include "standin.h"

enum { CONFIGS = 256, DEFINED_ID = 60000 };

_Atomic u64 id_mask; /* Makes instance IDs opaque, as a later release's would be. */
atomic_bool lifelike; /* Readings add up to the number of waves, and not as recorded. */
_Atomic double last_reading = 1; /* Unless it is 1, each dispatch's last sample reads this. */
static struct config {
    int gpu;
    size_t count;
    const struct counter *counters[32];
} configs[CONFIGS];
static struct counter defined[8];
static u64 config_count, defined_count;
static atomic_bool tables_gone;

static int gpu_of(u64 agent) { return agent - FIRST_HANDLE - 1; }

static const struct counter *nth_counter(size_t n) {
    if (n < COUNT(COUNTERS)) return &COUNTERS[n];
    return n - COUNT(COUNTERS) < defined_count ? &defined[n - COUNT(COUNTERS)] : NULL;
}

static const struct counter *counter_of(u64 id) {
    const struct counter *counter;
    REQUIRE(!tables_gone);
    for (size_t n = 0; (counter = nth_counter(n)) && counter->id != id;) n++;
    return counter;
}

static void require_definitions(void) {
    REQUIRE(installed("../share/rocprofiler-sdk/counter_defs.yaml"));
}

int rocprofiler_iterate_agent_supported_counters(u64 agent,
                                                 int (*callback)(u64, u64 *, size_t, void *),
                                                 void *data) {
    u64 ids[COUNT(COUNTERS) + COUNT(defined)], count = 0;
    require_definitions();
    for (size_t n = 0; nth_counter(n); n++)
        if (nth_counter(n)->gpu == gpu_of(agent)) ids[count++] = nth_counter(n)->id;
    return count ? callback(agent, ids, count, data) : ERROR_AGENT_ARCH_NOT_SUPPORTED;
}

int rocprofiler_query_counter_info(u64 id, int version, char *info) {
    REQUIRE(version == 1);
    memset(info, 0, SIZE_counter_info_v0);
    PUT(*info, counter_info_v0, id, id);
    PUT(*info, counter_info_v0, name, counter_of(id)->name);
    PUT(*info, counter_info_v0, block, counter_of(id)->block);
    PUT(*info, counter_info_v0, expression, counter_of(id)->expression);
    return SUCCESS;
}

int rocprofiler_iterate_counter_dimensions(u64 id, int (*callback)(u64, void *, size_t, void *),
                                           void *data) {
    RECORD(record_dimension_info) dimensions[COUNT(DIMENSIONS)] = {0};
    size_t count = 0;
    for (int d = COUNT(DIMENSIONS) - 1; d > 0; d--) {
        if (!(counter_of(id)->dimensions >> d & 1)) continue;
        PUT(dimensions[count], record_dimension_info, name, DIMENSIONS[d]);
        PUT(dimensions[count], record_dimension_info, id, d);
        count++;
    }
    return count ? callback(id, dimensions, count, data) : ERROR_DIM_NOT_FOUND;
}

int rocprofiler_query_record_counter_id(u64 instance, u64 *counter) {
    *counter = (instance ^ id_mask) >> 48 | id_mask << 32;
    return SUCCESS;
}

int rocprofiler_query_record_dimension_position(u64 instance, u64 dimension, size_t *position) {
    *position = (instance ^ id_mask) >> 6 * (dimension - 1) & 63;
    return SUCCESS;
}

#if VERSION >= 10000
/* Only accumulate(X,...), which reads as X does. */
int rocprofiler_create_counter(const char *name, size_t name_length, const char *formula,
                               size_t length, const char *about, size_t about_length, u64 agent,
                               u64 *id) {
    char event[64] = "";
    sscanf(formula, "accumulate(%63[^,]", event);
    REQUIRE(!strpbrk(name, "(,)"));
    for (const struct counter *plain = COUNTERS; plain < COUNTERS + COUNT(COUNTERS); plain++) {
        if (plain->gpu != gpu_of(agent) || strcmp(plain->name, event)) continue;
        struct counter *added = &defined[defined_count];
        *added = *plain;
        *id = added->id = DEFINED_ID + defined_count++;
        added->name = strndup(name, name_length);
        added->expression = strndup(formula, length);
        return SUCCESS;
    }
    return ERROR_AST_GENERATION_FAILED;
}
#define CREATE_CONFIG rocprofiler_create_counter_config
#else
#define CREATE_CONFIG rocprofiler_create_profile_config
#endif

static void destroy_tables(void) { tables_gone = true; }

int CREATE_CONFIG(u64 agent, u64 *ids, size_t count, u64 *id) {
    struct config config = {gpu_of(agent), count};
    size_t sq = 0, tcc = 0;
    REQUIRE(!*id && count <= COUNT(config.counters) && config_count + 1 < CONFIGS);
    for (size_t i = 0; i < count; i++) {
        if (!(config.counters[i] = counter_of(ids[i]))) return ERROR_COUNTER_NOT_FOUND;
        if (config.counters[i]->gpu != config.gpu) return ERROR_METRIC_NOT_VALID_FOR_AGENT;
        sq += !strcmp(config.counters[i]->block, "SQ");
        tcc += !strcmp(config.counters[i]->block, "TCC");
    }
    if (sq > 8 || tcc > 4) return ERROR_EXCEEDS_HW_LIMIT;
    if (!config_count) atexit(destroy_tables);
    configs[*id = ++config_count] = config;
    return SUCCESS;
}

/* The caller frees `samples`. Readings grow with the grid, as in the recorded capture. */
size_t read_samples(u64 id, int gpu, u64 dispatch, u64 grid, sample **samples) {
    const struct config *config = &configs[id];
    size_t count = 0;
    REQUIRE(config->count && config->gpu == gpu);
    for (size_t c = 0; c < config->count; c++) count += config->counters[c]->count;
    sample *next = *samples = malloc(count * sizeof **samples);
    for (size_t c = 0; c < config->count; c++) {
        const struct counter *counter = config->counters[c];
        for (size_t i = 0; i < counter->count; i++, next++) {
            struct instance at = counter->instances[i];
            double value = at.first + (at.second - at.first) * (grid / 64.0 - 1);
            if (lifelike) value = grid * 6 / 64.0 / counter->count;
            PUT(*next, record_counter, id, (counter->id << 48 | at.id << 16 >> 16) ^ id_mask);
            memcpy(AT(*next, record_counter, counter_value), &value, sizeof value);
            PUT(*next, record_counter, dispatch_id, dispatch);
            PUT(*next, record_counter, user_data, 0);
            PUT(*next, record_counter, agent_id, FIRST_HANDLE + 1 + gpu);
        }
    }
    double last = last_reading;
    if (last != 1) memcpy(AT(next[-1], record_counter, counter_value), &last, sizeof last);
    return count;
}

int rocprofiler_configure_callback_dispatch_counting_service(u64 id, void *choose, void *first,
                                                             void *deliver, void *second) {
    require_definitions();
    REQUIRE(configuring && !contexts[id].buffer && installed("libhsa-amd-aqlprofile64.so"));
    contexts[id].choose = choose;
    contexts[id].deliver = deliver;
    return SUCCESS;
}

struct context *counting_context(void) {
    for (struct context *context = contexts; context < contexts + CONTEXTS; context++)
        if (context->active && context->choose) return context;
    return NULL;
}

int rocprofiler_configure_device_counting_service(u64 id, u64 buffer, u64 agent, void *choose,
                                                  void *data) {
    REQUIRE(configuring && buffer && !contexts[id].choose && gpu_of(agent) >= 0);
    contexts[id].choose_for_device[gpu_of(agent)] = choose;
    contexts[id].buffer = buffer;
    return SUCCESS;
}

static int set_device_config(u64 context, u64 config) {
    contexts[context].device_configs[configs[config].gpu] = config;
    return SUCCESS;
}

int rocprofiler_start_context(u64 id) {
    struct context *context = &contexts[id];
    if (!id) return ERROR_CONTEXT_NOT_FOUND;
    if (context->choose && (counting_context() || getenv("STANDIN_ANOTHER_TOOL_COUNTS")))
        return ERROR_CONTEXT_CONFLICT;
    for (int gpu = 0; gpu < GPUS; gpu++) {
        if (!context->choose_for_device[gpu]) continue;
        if (!runtime_up) return ERROR_HSA_NOT_LOADED;
        context->device_configs[gpu] = 0;
        context->choose_for_device[gpu](id, FIRST_HANDLE + 1 + gpu, set_device_config, NULL);
    }
    context->active = true;
    return SUCCESS;
}

int rocprofiler_sample_device_counting_service(u64 id, u64 user, int flags) {
    if (!contexts[id].active) return ERROR_CONTEXT_NOT_STARTED;
    for (int gpu = 0; gpu < GPUS; gpu++) {
        sample *samples = NULL;
        u64 config = contexts[id].device_configs[gpu];
        for (size_t i = 0, count = config ? read_samples(config, gpu, 0, 64, &samples) : 0;
             i < count; i++)
            buffer_record(contexts[id].buffer, BUFFER_CATEGORY_COUNTERS, COUNTER_RECORD_VALUE,
                          &samples[i], sizeof *samples);
        free(samples);
    }
    return SUCCESS;
}
