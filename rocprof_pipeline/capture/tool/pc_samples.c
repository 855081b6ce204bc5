/* PC sampling. Never use it in a process that counts: the two together can hang the GPU. */
#include "pc_samples.h"
#include "code.h"
#include "dispatches.h"
#include "owner.h"
#include "process.h"
#include "spool.h"

static struct service sampling;
static atomic_bool started;

/* A frame's words. A host trap leaves `wave_count` and `snapshot` at 0. */
struct pc_sample {
    uint64_t time_ns, dispatch_id, code_object_id, address, exec_mask, hw_id;
    uint32_t workgroup[3], wave_count, snapshot;
    uint8_t wave_in_group, issue, is_stochastic, unused;
};

#define PLACE(record)                                                                             \
    .time_ns = record->timestamp, .dispatch_id = record->dispatch_id,                             \
    .code_object_id = record->pc[0], .address = code_address(record->pc[0], record->pc[1]),       \
    .exec_mask = record->exec_mask, .hw_id = record->hw_id,                                       \
    .workgroup = {record->workgroup_id[0], record->workgroup_id[1], record->workgroup_id[2]},     \
    .wave_in_group = record->wave_in_group

static void add_sample(struct frames *frames, const struct sdk_header *header) {
    const struct sdk_host_trap *trap = header->payload;
    const struct sdk_stochastic *drawn = header->payload;
    struct pc_sample sample;
    if (header->kind == PC_HOST_TRAP)
        sample = (struct pc_sample){PLACE(trap)};
    else if (header->kind == PC_STOCHASTIC)
        sample = (struct pc_sample){PLACE(drawn), .wave_count = drawn->wave_count,
                                    .snapshot = drawn->snapshot, .issue = drawn->wave_issued,
                                    .is_stochastic = true};
    else
        return;
    if (!dispatch_was_selected(sample.dispatch_id)) return;
    frame_begin(frames, FRAME_PC_SAMPLE, &sample, sizeof sample);
    frame_end(frames);
}

static void on_samples(handle context, handle buffer, const struct sdk_header **headers,
                       size_t count, void *data, uint64_t dropped) {
    if (forked()) return;
    struct frames frames = {0};
    for (size_t i = 0; i < count; i++)
        if (headers[i]->category == CATEGORY_PC_SAMPLING) add_sample(&frames, headers[i]);
    spool_write(&frames);
    if (dropped) diagnose("records_lost", dropped, "The SDK dropped a PC sample");
}

/* Stochastic sampling is exact and tells why a wave waits, so it is taken where it is offered. */
static int on_offers(const struct sdk_pc_offer *offers, size_t count, void *data) {
    struct sdk_pc_offer *chosen = data;
    for (const struct sdk_pc_offer *offer = offers; offer < offers + count; offer++)
        if ((offer->method == METHOD_STOCHASTIC && offer->unit == UNIT_CYCLES) ||
            (offer->method == METHOD_HOST_TRAP && offer->unit == UNIT_TIME && !chosen->method))
            *chosen = *offer;
    return STATUS_OK;
}

static int configure(const struct sdk_agent *agent, uint64_t interval_ns) {
    struct sdk_pc_offer offer = {0};
    int status = sdk.query_pc_sampling_agent_configurations(agent->id, on_offers, &offer);
    if (status || !offer.method) return status ? status : STATUS_NOT_AVAILABLE;
    uint64_t per_us = offer.unit == UNIT_CYCLES ? agent->max_engine_clk_fcompute : 1;
    uint64_t interval = interval_ns * per_us / 1000;
    if (interval > offer.max_interval) interval = offer.max_interval;
    while (offer.flags & POWERS_OF_TWO && interval & (interval - 1)) interval &= interval - 1;
    if (interval < offer.min_interval) interval = offer.min_interval;
    return sdk.configure_pc_sampling_service(sampling.context, agent->id, offer.method, offer.unit,
                                             interval, sampling.buffer, 0);
}

/* Before SDK 1 the records are numbered otherwise. */
void pc_samples_configure(uint64_t interval_ns, const struct request *only) {
    int status = sdk.version < SDK_1 ? STATUS_NOT_AVAILABLE
                                     : sdk_create_buffered(&sampling, on_samples);
    for (struct agent *agent = agents; agent < agents + agent_count; agent++)
        if (agent_selected(agent, only))
            agent->pc_refusal = status ? status : configure(&agent->stated, interval_ns);
}

/* One GPU that samples is enough. */
int pc_samples_start(const struct request *request) {
    int status = STATUS_AGENT_NOT_FOUND;
    for (struct agent *agent = agents; agent < agents + agent_count; agent++) {
        if (!agent_selected(agent, request)) continue;
        if (status) status = agent->pc_refusal;
        if (agent->pc_refusal)
            diagnose("service_refused", 1, "GPU %u (%s) cannot sample PCs: %s",
                     agent->stated.logical_node_type_id, agent->stated.name,
                     sdk_status_name(agent->pc_refusal));
    }
    if (!status && (status = sdk.start_context(sampling.context)))
        diagnose("service_refused", 1, "Sampling PCs: %s", sdk_status_name(status));
    started = !status;
    return status;
}

void pc_samples_flush(void) {
    if (started) sdk_flush(&sampling);
}

void pc_samples_stop(void) {
    if (atomic_exchange(&started, false)) sdk_stop(&sampling);
}
