/* Spooling samples. Instance IDs are decoded and written only when their sequence changes. */
#include <string.h>

#include "tool.h"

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
