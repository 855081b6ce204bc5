/* The tool's one thread. It takes the whole-device samples, and empties the SDK's buffers, which a
 * kill would lose. */
#include <signal.h>

#include "counters.h"
#include "owner.h"
#include "pc_samples.h"
#include "process.h"
#include "sampler.h"
#include "traces.h"

enum { FLUSH_NS = NS_PER_S / 10 };

static pthread_mutex_t waiting = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t stopped = PTHREAD_COND_INITIALIZER;
static pthread_t thread;
static bool running, stopping;
static struct service device;
static uint64_t interval_ns;

/* Returns false, and early, once the block is ending. */
static bool wait_for(uint64_t ns) {
    struct timespec deadline = after_ns(ns);
    pthread_mutex_lock(&waiting);
    while (!stopping && ns && !pthread_cond_timedwait(&stopped, &waiting, &deadline)) continue;
    bool go_on = !stopping;
    pthread_mutex_unlock(&waiting);
    return go_on;
}

/* Each interval starts the counters anew: that is the only way to reset them, and some stick at
 * 2^32 within a fraction of a second. Readings come through a buffer: SDK 0.5 has no other way, and
 * SDK 1.0 does not say how many it put into a caller's array. */

/* Above any dispatch ID, so that intervals and kernels can share a table. */
static const uint64_t FIRST_INTERVAL_ID = 1ull << 34;

static pthread_mutex_t gathering = PTHREAD_MUTEX_INITIALIZER;
static struct frames gathered; /* Used as a plain array of sdk_sample that grows. */
static uint64_t intervals;

static struct config *current_config(const struct agent *agent) {
    return agent && agent->config_count ? &agent->configs[agent->turn % agent->config_count] : NULL;
}

static void on_start(handle context, handle agent, int (*choose)(handle, handle), void *data) {
    const struct config *config = current_config(agent_of(agent));
    if (config) choose(context, config->id);
}

static void on_readings(handle context, handle buffer, const struct sdk_header **headers,
                        size_t count, void *data, uint64_t dropped) {
    if (forked()) return;
    pthread_mutex_lock(&gathering);
    for (size_t i = 0; i < count; i++)
        if (headers[i]->category == CATEGORY_COUNTERS && headers[i]->kind == COUNTER_VALUE)
            frame_append(&gathered, headers[i]->payload, sizeof(struct sdk_sample));
    pthread_mutex_unlock(&gathering);
}

int sampler_configure(const struct request *request) {
    int status = sdk_create_buffered(&device, on_readings);
    for (struct agent *agent = agents; agent < agents + agent_count && !status; agent++)
        if (agent_selected(agent, request))
            status = sdk.configure_device_counting_service(device.context, device.buffer,
                                                           agent->stated.id, on_start, NULL);
    return status;
}

static void spool_interval(struct dispatch interval, const struct sdk_sample *samples,
                           size_t count) {
    struct agent *agent = agent_of(samples->agent_id);
    struct config *config = current_config(agent);
    if (!config) return;
    interval.dispatch_id = FIRST_INTERVAL_ID + intervals++;
    interval.agent_id = agent->stated.node_id;
    spool_frame(FRAME_DISPATCH, &interval, sizeof interval, NULL);
    samples_spool(config, &interval, samples, count);
    agent->turn++;
}

/* The SDK reads one GPU after the other. */
static void spool_gathered(struct dispatch interval) {
    pthread_mutex_lock(&gathering);
    const struct sdk_sample *samples = (const struct sdk_sample *)gathered.bytes;
    size_t count = gathered.used / sizeof *samples;
    if (gathered.failed || is_paused(0, interval.start_ns) || is_paused(0, interval.end_ns))
        count = 0;
    for (size_t first = 0, next = 1; next <= count; next++)
        if (next == count || samples[next].agent_id != samples[first].agent_id) {
            spool_interval(interval, samples + first, next - first);
            first = next;
        }
    gathered.used = 0;
    pthread_mutex_unlock(&gathering);
}

/* One interval, which is cut short if the block ends. Returns whether sampling can go on. */
static bool sample_device(void) {
    struct dispatch interval = {.device_sample = true, .counted = true};
    int status = sdk.start_context(device.context);
    if (!status) {
        interval.start_ns = now_ns();
        wait_for(interval_ns);
        interval.end_ns = now_ns();
        status = sdk.sample_device_counting_service(device.context, 0, 0, NULL, NULL);
    }
    sdk_stop(&device);
    spool_gathered(interval);
    if (status) diagnose("service_refused", 1, "Sampling the GPUs: %s", sdk_status_name(status));
    return !status;
}

static void *tick(void *unused) {
    bool sampling = interval_ns;
    uint64_t flushed_ns = now_ns();
    do {
        if (sampling) sampling = sample_device();
        if (now_ns() - flushed_ns < FLUSH_NS) continue;
        flushed_ns = now_ns();
        traces_flush();
        pc_samples_flush();
    } while (wait_for(sampling ? 0 : FLUSH_NS));
    return NULL;
}

void sampler_start(uint64_t ns) {
    interval_ns = ns;
    stopping = false;
    sigset_t all, programs; /* The program's signals are not for this thread. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &programs);
    running = !pthread_create(&thread, NULL, tick, NULL);
    pthread_sigmask(SIG_SETMASK, &programs, NULL);
    if (!running) diagnose("service_refused", 1, "The tool could not start its thread");
}

void sampler_stop(void) {
    if (!running) return;
    pthread_mutex_lock(&waiting);
    stopping = true;
    pthread_cond_signal(&stopped);
    pthread_mutex_unlock(&waiting);
    pthread_join(thread, NULL);
    running = false;
}
