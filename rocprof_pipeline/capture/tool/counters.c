/* Counters: from the names of a request to the SDK's configs, and from its samples to frames. */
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

static const handle UNKNOWN = UINT64_MAX;

static int on_counters(handle agent, const handle *ids, size_t count, void *data) {
    struct config *config = data;
    for (size_t i = 0; i < count; i++) {
        struct sdk_counter_info info = {0};
        if (sdk.query_counter_info(ids[i], COUNTER_INFO_VERSION, &info) || !info.name) continue;
        for (size_t c = 0; c < config->counter_count; c++)
            if (!strcmp(info.name, config->counters[c].sdk_name)) config->counters[c].id = ids[i];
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

/* A word is the SDK's name for a counter and then, each after "=", any others for the spool. */
static int name_counters(struct config *config, const char *words) {
    config->counters = calloc(strlen(words) / 2 + 1, sizeof *config->counters);
    if (!config->counters) return STATUS_OUT_OF_RESOURCES;
    while (*(words += strspn(words, " "))) {
        char *word = strndup(words, strcspn(words, " ")), *rest = word;
        if (!word) return STATUS_OUT_OF_RESOURCES;
        words += strlen(word);
        strsep(&rest, "=");
        config->counters[config->counter_count++] =
            (struct counter){UNKNOWN, .sdk_name = word, .names = rest ? rest : word};
    }
    return config->counter_count ? STATUS_OK : STATUS_INVALID_ARGUMENT;
}

/* A config holds GPU memory, and a kernel that outlasts its block may still use it. So none is
 * destroyed, and later blocks use the same again. */
static int sdk_config(handle agent, handle *ids, size_t count, handle *id) {
    static struct made {
        struct made *earlier;
        handle agent, id;
        size_t count;
        handle ids[];
    } *last;
    size_t size = count * sizeof *ids;
    for (size_t c = 0; c < count; c++)
        if (ids[c] == UNKNOWN) return STATUS_COUNTER_NOT_FOUND;
    struct made *made = last;
    while (made && (made->agent != agent || made->count != count || memcmp(made->ids, ids, size)))
        made = made->earlier;
    if (!made) {
        handle created = 0;
        int status = sdk.create_counter_config(agent, ids, count, &created);
        if (status) return status;
        if (!(made = malloc(sizeof *made + size))) return STATUS_OUT_OF_RESOURCES;
        *made = (struct made){last, agent, created, count};
        memcpy(made->ids, ids, size);
        last = made;
    }
    *id = made->id;
    return STATUS_OK;
}

static void diagnose_refusal(const struct agent *agent, const char *names, int status) {
    diagnose("counters_refused", 1, "GPU %u (%s) cannot count %s: %s",
             agent->stated.logical_node_type_id, agent->stated.name, names,
             sdk_status_name(status));
}

/* The SDK takes a list whole or not at all, so one that it refuses is built up counter by counter.
 * Those that it will not add are dropped. */
static int create(struct config *config, const struct agent *agent) {
    size_t asked = config->counter_count, kept = 0;
    handle ids[asked];
    for (size_t c = 0; c < asked; c++) ids[c] = config->counters[c].id;
    int status = sdk_config(agent->stated.id, ids, asked, &config->id);
    for (size_t c = 0; c < asked; c++) {
        struct counter counter = config->counters[c];
        ids[kept] = counter.id;
        int refusal = status ? sdk_config(agent->stated.id, ids, kept + 1, &config->id) : STATUS_OK;
        if (refusal) {
            diagnose_refusal(agent, counter.names, refusal);
            free(counter.sdk_name);
            continue;
        }
        /* Now, since the SDK's tables are gone when the last samples come in during exit. */
        sdk.iterate_counter_dimensions(counter.id, on_dimensions, &counter);
        config->counters[kept++] = counter;
    }
    config->counter_count = kept;
    return kept ? STATUS_OK : status;
}

static void release(struct config *config) {
    for (size_t c = 0; c < config->counter_count; c++) free(config->counters[c].sdk_name);
    free(config->counters);
    free(config->instance_ids);
}

static int add_config(struct agent *agent, const char *words) {
    void *grown = realloc(agent->configs, (agent->config_count + 1) * sizeof *agent->configs);
    if (!grown) return STATUS_OUT_OF_RESOURCES;
    agent->configs = grown;
    struct config config = {0};
    int status = name_counters(&config, words);
    if (!status)
        status = sdk.iterate_agent_supported_counters(agent->stated.id, on_counters, &config);
    if (status) diagnose_refusal(agent, words, status);
    else status = create(&config, agent);
    if (status) release(&config);
    else agent->configs[agent->config_count++] = config;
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
        frame_field(frames, config->counters[c].names);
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
