/* The tool's entry points and its life: configured by the SDK, then one block after another.
 *
 * A block is one stretch of capture, with one request and one spool: a whole process under
 * `record`, or one `with rp.capture()`. */
#include "counters.h"
#include "dispatches.h"
#include "owner.h"
#include "process.h"
#include "sampler.h"
#include "traces.h"

#define EXPORT __attribute__((visibility("default")))

static struct service names, traces, counting, device;
static const char *obstacle; /* What keeps this process from counting, if anything. */
static bool recorded, may_sample_device;

/* This lock guards all below. It is held while calling the SDK, so no callback takes it but the
 * first one for a code object. */
static pthread_mutex_t control = PTHREAD_MUTEX_INITIALIZER;
static _Atomic enum { UNSEEN, READY, RUNTIME_UP, FINISHED } stage;
static struct request *request; /* Of the current block, or of one that waits for the SDK. */
static bool spooling;

static void settle(void) {
    dispatches_drain();
    timer_stop();
}

/* This runs before the SDK's own exit handler, in which a forked child would hang or crash, and
 * before the SDK destroys tables that its last callbacks need. */
static void before_exit(int exit_code, void *unused) {
    if (is_child()) {
        fflush(NULL);
        _exit(exit_code);
    }
    pthread_mutex_lock(&control);
    settle();
    pthread_mutex_unlock(&control);
}

static int start_counting(void) {
    const char *cause = obstacle;
    if (!cause && request->interval_ns && !device.context)
        cause = "whole-device sampling needs rp.arm(device_sampling=True)";
    if (cause) {
        diagnose("counters_refused", 1, "No counters are collected: %s", cause);
        return STATUS_NOT_AVAILABLE;
    }
    int status = configs_create(request);
    if (status || request->interval_ns) return status;
    if ((status = sdk.start_context(counting.context))) {
        diagnose("counters_refused", 1, "Counting did not start: %s", sdk_status_name(status));
        return status;
    }
    dispatches_admit(request, true);
    diagnose("serialized_kernels", 1, "Counters were on, so each GPU ran one kernel at a time");
    return STATUS_OK;
}

/* What must wait for the HSA runtime. A program that forks before it uses the GPU would hang if
 * counting had started. */
static int activate(void) {
    int status = request->counts ? start_counting() : STATUS_OK;
    timer_start(&traces, &device, status ? 0 : request->interval_ns);
    on_exit(before_exit, NULL);
    return status;
}

static int begin_block(void) {
    if (!(spooling = spool_open(request_next(request, "folder", NULL))))
        return STATUS_OUT_OF_RESOURCES;
    process_describe(request);
    dispatches_admit(request, false);
    int status = sdk.start_context(traces.context);
    if (status) {
        diagnose("service_refused", 1, "Tracing kernels: %s", sdk_status_name(status));
        return status;
    }
    calls_start(request);
    return stage == RUNTIME_UP ? activate() : STATUS_OK;
}

static void end_block(void) {
    if (spooling) {
        settle();
        sdk_stop(&counting);
        sdk_stop(&traces);
        calls_stop();
        ranges_spool_open();
        spool_close();
        configs_free();
    }
    spooling = false;
    request_free(request);
    request = NULL;
}

static void on_first_code_object(void) {
    pthread_mutex_lock(&control);
    if (forked()) {
        take_ownership();
        begin_block();
    }
    if (stage == READY) stage = RUNTIME_UP;
    if (spooling) activate();
    else on_exit(before_exit, NULL);
    pthread_mutex_unlock(&control);
}

static void on_code_object(const struct event *event) {
    static pthread_once_t first = PTHREAD_ONCE_INIT;
    /* A child that was forked before the GPU was used can use it, and `record` gives it a spool. */
    if (event->phase != PHASE_ENTER || (forked() && !(recorded && stage == READY))) return;
    if (event->operation == CODE_OBJECT_KERNEL_SYMBOL) kernel_loaded(event->payload);
    pthread_once(&first, on_first_code_object);
}

static int configure_tracing(void) {
    int status = agents_query();
    if (!status) status = sdk.create_context(&names.context);
    if (!status) status = sdk_trace(names.context, CALLBACK_CODE_OBJECT, NULL, 0, on_code_object);
    if (!status) status = sdk_trace(names.context, KIND_MARKER, NULL, 0, on_marker);
    if (!status) status = sdk_create_buffered(&traces, on_copies);
    if (!status) status = dispatches_configure(traces.context);
    if (!status)
        status = sdk.configure_buffer_tracing_service(traces.context, BUFFER_COPY, NULL, 0,
                                                      traces.buffer);
    return status ? status : sdk.start_context(names.context);
}

/* Services can be made only now. `only` is the request if no other will follow, else null. */
static void configure_options(const struct request *only) {
    int status = calls_configure(only);
    if (status) complain("calls cannot be traced: %s", sdk_status_name(status));
    if (obstacle || (only && !only->counts)) return;
    status = only && only->interval_ns ? STATUS_OK : counting_configure(&counting);
    if (!status && (only ? only->interval_ns : may_sample_device))
        status = device_configure(&device, only);
    if (status) obstacle = sdk_status_name(status);
}

static int initialize(void *end_early, void *unused) {
    pthread_mutex_lock(&control);
    int status = configure_tracing();
    stage = status ? FINISHED : READY;
    if (status) {
        complain("nothing is captured: %s", sdk_status_name(status));
    } else {
        configure_options(recorded ? request : NULL);
        if (request) begin_block();
    }
    pthread_mutex_unlock(&control);
    return status ? -1 : 0;
}

static void finalize(void *unused) {
    if (is_child()) return;
    pthread_mutex_lock(&control);
    end_block();
    stage = FINISHED;
    pthread_mutex_unlock(&control);
}

EXPORT struct sdk_configure_result *rocprofiler_configure(uint32_t version, const char *text,
                                                          uint32_t priority, const char **client) {
    static struct sdk_configure_result result = {sizeof result, initialize, finalize, NULL};
    if (version < SDK_OLDEST || version >= SDK_2) {
        complain("nothing is captured: rocprofiler-sdk %s is not supported", text);
        return NULL;
    }
    if (has_owner() || !sdk_bind(version, __builtin_return_address(0))) return NULL;
    const char *asked = getenv("ROCPROF_PIPELINE_REQUEST");
    if ((recorded = asked) && !(request = request_parse(asked))) {
        complain("nothing is captured: %s is not valid", "ROCPROF_PIPELINE_REQUEST");
        return NULL;
    }
    client[version >= SDK_1] = "rocprof-pipeline"; /* SDK 1 put a size before the name. */
    may_sample_device = getenv("ROCPROF_PIPELINE_DEVICE_SAMPLING");
    if (!recorded || request->counts) obstacle = counting_obstacle();
    spool_guard_fork();
    ranges_guard_fork();
    process_inspect();
    take_ownership();
    return &result;
}

/* The rest is called by Python. */

EXPORT uint32_t rocprof_pipeline_sdk_version(void) { return has_owner() ? sdk.version : 0; }

EXPORT const char *rocprof_pipeline_obstacle(void) { return obstacle; }

EXPORT bool rocprof_pipeline_accepts(const char *text) {
    struct request *parsed = request_parse(text);
    bool valid = parsed;
    request_free(parsed);
    return valid;
}

/* If the SDK has not loaded the tool yet, the block begins when it does. */
EXPORT int rocprof_pipeline_begin(const char *text) {
    if (forked()) return STATUS_CONFIGURATION_LOCKED;
    pthread_mutex_lock(&control);
    int status = stage == FINISHED ? STATUS_FINALIZED : request ? STATUS_CONTEXT_CONFLICT : 0;
    if (!status) {
        if (!(request = request_parse(text))) status = STATUS_INVALID_ARGUMENT;
        else if (stage != UNSEEN) status = begin_block();
        if (status) end_block();
    }
    pthread_mutex_unlock(&control);
    return status;
}

EXPORT void rocprof_pipeline_end(void) {
    if (forked()) return;
    pthread_mutex_lock(&control);
    end_block();
    pthread_mutex_unlock(&control);
}
