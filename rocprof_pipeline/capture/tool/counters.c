/* Counters: from the names of a request to the SDK's configs, and from its samples to frames. */
#include <ctype.h>
#include <fnmatch.h>

#include "counters.h"
#include "process.h"

/* In the order of the spool's layouts. Early releases call a WGP a CU. */
static const struct {
    const char *name;
    int column;
} DIMENSION_COLUMNS[] = {
    {"DIMENSION_XCC", 0},          {"DIMENSION_AID", 1}, {"DIMENSION_SHADER_ENGINE", 2},
    {"DIMENSION_SHADER_ARRAY", 3}, {"DIMENSION_WGP", 4}, {"DIMENSION_CU", 4},
    {"DIMENSION_INSTANCE", 5},
};

static bool same_but_for_spaces(const char *spaced, const char *plain) {
    for (; *spaced; spaced++)
        if (*spaced != ' ' && *spaced != *plain++) return false;
    return !*plain;
}

/* A name such as accumulate(X,HIGH_RES) is found as the formula of one of the SDK's metrics. */
static int on_counters(handle agent, const handle *ids, size_t count, void *data) {
    struct config *config = data;
    for (size_t i = 0; i < count; i++) {
        struct sdk_counter_info info = {0};
        if (sdk.query_counter_info(ids[i], COUNTER_INFO_VERSION, &info) || !info.name) continue;
        for (size_t c = 0; c < config->counter_count; c++) {
            struct counter *counter = &config->counters[c];
            if (strchr(counter->name, '(')
                    ? info.expression && same_but_for_spaces(info.expression, counter->name)
                    : !strcmp(info.name, counter->name))
                counter->id = ids[i];
        }
    }
    return STATUS_OK;
}

static int on_dimensions(handle id, const struct sdk_dimension *stated, size_t count, void *data) {
    struct counter *counter = data;
    for (size_t i = 0; i < count; i++)
        for (size_t known = 0; known < COUNT(DIMENSION_COLUMNS); known++)
            if (!strcmp(stated[i].name, DIMENSION_COLUMNS[known].name)) {
                counter->dimension_ids[DIMENSION_COLUMNS[known].column] = stated[i].id;
                counter->has_dimension[DIMENSION_COLUMNS[known].column] = true;
            }
    return STATUS_OK;
}

/* Where the SDK has no metric for an accumulated counter, SDK 1 lets us define one. Its handle is
 * then taken from the agent's list, like the others. */
static int define(struct config *config, struct counter *counter, handle agent) {
    char name[256];
    if (!strchr(counter->name, '(')) return STATUS_COUNTER_NOT_FOUND;
    snprintf(name, sizeof name, "RP_%s", counter->name);
    for (char *at = name; *at; at++)
        if (!isalnum((unsigned char)*at)) *at = '_';
    int status = sdk.create_counter(name, strlen(name), counter->name, strlen(counter->name), "", 0,
                                    agent, &counter->id);
    return status ? status : sdk.iterate_agent_supported_counters(agent, on_counters, config);
}

static int name_counters(struct config *config, const char *names) {
    config->counters = calloc(strlen(names) / 2 + 1, sizeof *config->counters);
    if (!config->counters) return STATUS_OUT_OF_RESOURCES;
    while (*(names += strspn(names, " "))) {
        char *name = strndup(names, strcspn(names, " "));
        if (!name) return STATUS_OUT_OF_RESOURCES;
        config->counters[config->counter_count++] = (struct counter){UINT64_MAX, .name = name};
        names += strlen(name);
    }
    return config->counter_count ? STATUS_OK : STATUS_INVALID_ARGUMENT;
}

/* On failure, `blamed` is narrowed to one counter if one is at fault. */
static int create(struct config *config, handle agent, const char **blamed) {
    int status = name_counters(config, *blamed);
    if (!status) status = sdk.iterate_agent_supported_counters(agent, on_counters, config);
    if (status) return status;
    handle ids[config->counter_count];
    for (size_t c = 0; c < config->counter_count; c++) {
        struct counter *counter = &config->counters[c];
        if (counter->id == UINT64_MAX && (status = define(config, counter, agent))) {
            *blamed = counter->name;
            return status;
        }
        /* Now, since the SDK's tables are gone when the last samples come in during exit. */
        sdk.iterate_counter_dimensions(counter->id, on_dimensions, counter);
        ids[c] = counter->id;
    }
    return sdk.create_counter_config(agent, ids, config->counter_count, &config->id);
}

static void release(struct config *config) {
    for (size_t c = 0; c < config->counter_count; c++) free(config->counters[c].name);
    free(config->counters);
    free(config->instance_ids);
}

static int add_config(struct agent *agent, const char *names) {
    void *grown = realloc(agent->configs, (agent->config_count + 1) * sizeof *agent->configs);
    if (!grown) return STATUS_OUT_OF_RESOURCES;
    agent->configs = grown;
    struct config config = {0};
    int status = create(&config, agent->stated.id, &names);
    if (status) {
        diagnose("counters_refused", 1, "GPU %u (%s) cannot count %s: %s",
                 agent->stated.logical_node_type_id, agent->stated.name, names,
                 sdk_status_name(status));
        release(&config);
    } else {
        agent->configs[agent->config_count++] = config;
    }
    return status;
}

/* A group is a pattern of architectures and its counters. One GPU that counts is enough. */
int configs_create(const struct request *request) {
    int status = STATUS_AGENT_NOT_FOUND;
    for (struct agent *agent = agents; agent < agents + agent_count; agent++) {
        if (!agent_selected(agent, request)) continue;
        for (const char *group = NULL; (group = request_next(request, "group", group));) {
            char pattern[64];
            int length;
            if (sscanf(group, "%63s %n", pattern, &length) != 1) continue;
            if (fnmatch(pattern, agent->stated.name, 0)) continue;
            int result = add_config(agent, group + length);
            if (status) status = result;
        }
    }
    if (status == STATUS_AGENT_NOT_FOUND)
        diagnose("counters_refused", 1, "No selected GPU has the counters that were asked for");
    return status;
}

/* The SDK keeps its configs, since a kernel that outlasts its block may still use one. */
void configs_free(void) {
    for (struct agent *agent = agents; agent < agents + agent_count; agent++) {
        while (agent->config_count) release(&agent->configs[--agent->config_count]);
        agent->turn = 0;
    }
}

/* Spooling samples. Instance IDs are decoded and written only when their sequence changes. */

/* This guards the configs' layouts, and puts each into the spool before the samples that use it. */
static pthread_mutex_t sampling = PTHREAD_MUTEX_INITIALIZER;
static uint64_t layouts_made;

static bool repeats(const struct config *config, const struct sdk_sample *samples, size_t count) {
    if (!config->layout_id || count != config->instance_count) return false;
    uint64_t differences = 0;
    for (size_t i = 0; i < count; i++) differences |= samples[i].id ^ config->instance_ids[i];
    return !differences;
}

/* IDs are opaque: their bit fields differ between releases, so the SDK takes them apart. */
static void describe_instance(struct frames *frames, const struct config *config, uint64_t id) {
    struct {
        uint64_t instance_id, counter, positions[DIMENSIONS];
    } row = {.instance_id = id};
    handle counter_id = UINT64_MAX;
    sdk.query_record_counter_id(id, &counter_id);
    /* Above 16 bits, ROCm 7.2 puts an agent into the handle, and not always the same one. */
    while (row.counter < config->counter_count &&
           (uint16_t)config->counters[row.counter].id != (uint16_t)counter_id)
        row.counter++;
    for (int d = 0; d < DIMENSIONS && row.counter < config->counter_count; d++) {
        const struct counter *counter = &config->counters[row.counter];
        if (counter->has_dimension[d])
            sdk.query_record_dimension_position(id, counter->dimension_ids[d], &row.positions[d]);
    }
    frame_append(frames, &row, sizeof row);
}

static void describe_layout(struct frames *frames, struct config *config,
                            const struct sdk_sample *samples, size_t count) {
    free(config->instance_ids);
    config->instance_ids = malloc(count * sizeof *config->instance_ids);
    config->instance_count = count;
    config->layout_id = ++layouts_made;
    frames->failed = !config->instance_ids;
    frame_begin(frames, FRAME_LAYOUT, (uint64_t[]){config->layout_id, count}, 2 * sizeof(uint64_t));
    for (size_t i = 0; i < count && !frames->failed; i++)
        describe_instance(frames, config, config->instance_ids[i] = samples[i].id);
    for (size_t c = 0; c < config->counter_count; c++)
        frame_field(frames, config->counters[c].name);
    frame_end(frames);
}

static uint64_t bits_of(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Returns whether 32 bits held every value exactly. Adding 2^52 leaves a whole number in the low
 * bits and, unlike a cast, is defined for any value. */
static bool append_narrow(struct frames *frames, const struct sdk_sample *samples, size_t count) {
    frame_append(frames, &(uint64_t){sizeof(uint32_t)}, sizeof(uint64_t));
    uint32_t *values = frame_extend(frames, count * sizeof *values);
    uint64_t differences = 0;
    for (size_t i = 0; values && i < count; i++) {
        values[i] = bits_of(samples[i].counter_value + 0x1p52);
        differences |= bits_of(values[i]) ^ bits_of(samples[i].counter_value);
    }
    return !differences;
}

/* Counts are whole and seldom reach 2^32, so most need half the bytes of the SDK's doubles. */
static void append_values(struct frames *frames, const struct sdk_sample *samples, size_t count) {
    size_t before = frames->used;
    if (append_narrow(frames, samples, count)) return;
    frames->used = before;
    frame_append(frames, &(uint64_t){sizeof(double)}, sizeof(uint64_t));
    double *values = frame_extend(frames, count * sizeof *values);
    for (size_t i = 0; values && i < count; i++) values[i] = samples[i].counter_value;
}

void samples_spool(struct config *config, const struct dispatch *dispatch,
                   const struct sdk_sample *samples, size_t count) {
    struct frames frames = {0};
    if (!count) return;
    pthread_mutex_lock(&sampling);
    if (!repeats(config, samples, count)) describe_layout(&frames, config, samples, count);
    frame_begin(&frames, FRAME_SAMPLES, dispatch, sizeof *dispatch);
    frame_append(&frames, (uint64_t[]){config->layout_id, count}, 2 * sizeof(uint64_t));
    append_values(&frames, samples, count);
    frame_end(&frames);
    if (!spool_write(&frames)) config->layout_id = 0; /* The layout may be among the lost. */
    pthread_mutex_unlock(&sampling);
}
