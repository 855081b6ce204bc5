/* Counters, configs and the two counting services. */
#include <dlfcn.h>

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
bool counting_configured, limiter_off;
static struct counter defined[4096];
static u64 config_count, defined_count;
static atomic_bool tables_gone;
static char *appended; /* Definitions that a tool has added. */

static int gpu_of(u64 agent) { return agent - FIRST_HANDLE - 1; }

static const struct counter *nth_counter(size_t n) {
    return n < defined_count ? &defined[n] : NULL;
}

static const struct counter *counter_of(u64 id) {
    const struct counter *counter;
    REQUIRE(!tables_gone);
    for (size_t n = 0; (counter = nth_counter(n)) && counter->id != id;) n++;
    return counter;
}

/* Until 1.2.1 the variable is one folder, and there is no other place to look. */
static void find_definitions(char path[4096]) {
    const char *name = VERSION >= 10201 ? "config.yaml" : "counter_defs.yaml";
    char folders[2048] = "", *rest = folders, *folder;
    strncat(folders, getenv("ROCPROFILER_METRICS_PATH") ?: "", sizeof folders - 1);
    while (*folders && (folder = strsep(&rest, VERSION >= 10201 ? ":" : ""))) {
        sprintf(path, "%s/%s", folder, name);
        if (VERSION < 10201 || !access(path, R_OK)) return;
    }
    Dl_info place;
    dladdr(find_definitions, &place);
    if (VERSION < 10201 || !realpath(place.dli_fname, path)) strcpy(path, place.dli_fname);
    sprintf(strrchr(path, '/'), "/../share/rocprofiler-sdk/%s", name);
}

/* A counter reads as the recorded one of its event does, or else of its block, or else of GRBM. */
static void define(const char *name, int gpu, const char *block, int event, const char *formula) {
    const struct counter *model = NULL;
    char plain[128];
    if (sscanf(formula, "accumulate(%127[^,]", plain) == 1) {
        for (const struct counter *at = defined; at < defined + defined_count; at++)
            if (at->gpu == gpu && !strcmp(at->name, plain)) model = at;
        REQUIRE(model && !strcmp(model->block, "SQ"));
        event = model->event + (strstr(formula, "HIGH_RES") ? 1000 : 2000);
    }
    for (const struct counter *at = COUNTERS; at < COUNTERS + COUNT(COUNTERS); at++)
        if (at->gpu == gpu && !strcmp(at->block, block) && (!model || at->event == event))
            model = at;
    REQUIRE(strcmp(block, "NO_SUCH_BLOCK"));
    bool is_foreign = !model;
    for (const struct counter *at = COUNTERS; !model; at++)
        if (at->gpu == gpu && !strcmp(at->block, "GRBM")) model = at;
    struct counter *added = &defined[defined_count];
    *added = *model;
    if (strcmp(model->name, name)) added->id = DEFINED_ID + defined_count;
    added->name = strdup(name);
    if (is_foreign) added->block = strdup(block);
    added->event = event;
    defined_count++;
}

static void define_from(const char *path) {
    char command[8192], name[128], gpu[32], block[32], formula[128];
    int event;
    sprintf(command, LIST_DEFINITIONS " '%s' %d", path, VERSION / 10000);
    FILE *lines = popen(command, "r");
    while (fscanf(lines, "%127s %31s %31s %d %127s", name, gpu, block, &event, formula) > 0)
        if (!strcmp(gpu, "gfx90a") || !strcmp(gpu, "gfx942"))
            define(name, !strcmp(gpu, "gfx942"), block, event, formula);
    REQUIRE(!pclose(lines));
}

/* The stand-in's own file is built in. */
static void require_definitions(void) {
    char path[4096];
    if (defined_count) return;
    find_definitions(path);
    REQUIRE(!access(path, R_OK));
    if (strstr(path, "/share/rocprofiler-sdk/")) {
        memcpy(defined, COUNTERS, sizeof COUNTERS);
        defined_count = COUNT(COUNTERS);
    } else {
        define_from(path);
    }
    if (!appended) return;
    int file = mkstemp(strcpy(path, "/tmp/standin-XXXXXX"));
    dprintf(file, "%s%s", VERSION < 10000 ? "schema-version: 1" : "", appended);
    close(file);
    define_from(path);
    unlink(path);
}

#if VERSION >= 600
/* AMD's library has no rocprofiler_create_counter, although its headers declare one. */
int rocprofiler_load_counter_definition(const char *yaml, size_t size, int flags) {
    REQUIRE(flags == COUNTER_FLAG_APPEND_DEFINITION);
    if (defined_count) return ERROR;
    appended = strndup(yaml, size);
    return SUCCESS;
}
#endif

int rocprofiler_iterate_agent_supported_counters(u64 agent,
                                                 int (*callback)(u64, u64 *, size_t, void *),
                                                 void *data) {
    u64 ids[COUNT(defined)], count = 0;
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
    *position = (instance ^ id_mask) >> 6 * (dimension - 1) &
                (VERSION >= 10300 && dimension == 7 ? 1023 : 63);
    return SUCCESS;
}

#if VERSION >= 10000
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
        for (size_t other = 0; other < c && *counter->block; other++)
            REQUIRE(counter->event != config->counters[other]->event ||
                    strcmp(counter->block, config->counters[other]->block));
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
    REQUIRE(configuring && !contexts[id].buffer);
    REQUIRE(!pc_sampling_configured);
    counting_configured = true;
    limiter_off |= VERSION >= 10100;
    contexts[id].choose = choose;
    contexts[id].deliver = deliver;
    return SUCCESS;
}

struct context *counting_context(void) {
    for (struct context *context = contexts; context < contexts + CONTEXTS; context++)
        if (context->active && context->choose) return context;
    return NULL;
}

/* Without the perfmon capability, as is usual. */
static void lock_device(bool configuring_it) {
    bool once = VERSION < 10300 || getenv("ROCPROFILER_DEVICE_LOCK_AT_START");
    if (once != configuring_it) return;
    if (getenv("STANDIN_NO_PERFMON")) fputs("stand-in SDK: the device is not locked\n", stderr);
}

int rocprofiler_configure_device_counting_service(u64 id, u64 buffer, u64 agent, void *choose,
                                                  void *data) {
    REQUIRE(configuring && buffer && !contexts[id].choose && gpu_of(agent) >= 0);
    require_definitions();
    REQUIRE(!pc_sampling_configured);
    counting_configured = true;
    lock_device(true);
    contexts[id].choose_for_device[gpu_of(agent)] = choose;
    contexts[id].buffer = buffer;
    return SUCCESS;
}

static int set_device_config(u64 context, u64 config) {
    contexts[context].device_configs[configs[config].gpu] = config;
    return SUCCESS;
}

/* AMD's serializer races with kernels in flight, and so does the queue watching of SDK 1.3. */
static void require_safe_switch(const struct context *context) {
    bool watches = VERSION >= 10300 && context->callbacks[CALLBACK_TRACING_KERNEL_DISPATCH];
    if (context->choose || watches) REQUIRE(!is_busy());
}

int rocprofiler_start_context(u64 id) {
    struct context *context = &contexts[id];
    if (!id) return ERROR_CONTEXT_NOT_FOUND;
    if (context->active) return SUCCESS;
    if (context->choose && (counting_context() || getenv("STANDIN_ANOTHER_TOOL_COUNTS")))
        return ERROR_CONTEXT_CONFLICT;
    require_safe_switch(context);
    for (int gpu = 0; gpu < GPUS; gpu++) {
        if (!context->choose_for_device[gpu]) continue;
        REQUIRE(runtime_up);
        if (!is_visible(gpu)) return ERROR;
        lock_device(false);
        context->device_configs[gpu] = 0;
        context->choose_for_device[gpu](id, FIRST_HANDLE + 1 + gpu, set_device_config, NULL);
    }
    context->active = true;
    return SUCCESS;
}

int rocprofiler_stop_context(u64 id) {
    if (!atomic_exchange(&contexts[id].active, false)) return ERROR_CONTEXT_NOT_FOUND;
    require_safe_switch(&contexts[id]);
    return SUCCESS;
}

int rocprofiler_sample_device_counting_service(u64 id, u64 user, int flags) {
    REQUIRE(runtime_up);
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
