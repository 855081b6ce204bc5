/* The tool's entry points and its life: configured by the SDK, then one block after another.
 *
 * A block is one stretch of capture, with one request and one spool: a whole process under
 * `record`, or one `with rp.capture()`.
 *
 * Starting or stopping a context that traces or counts dispatches races with kernels in flight, and
 * can hang the program. So each is started once, before any kernel can run, and never stopped. What
 * belongs to a block is chosen in their callbacks. */
#include "code.h"
#include "counters.h"
#include "dispatches.h"
#include "installation.h"
#include "owner.h"
#include "pc_samples.h"
#include "process.h"
#include "sampler.h"
#include "traces.h"

#define EXPORT __attribute__((visibility("default")))
#define UNPREPARED "the process is not armed for that, or has shut HSA down"

static struct service always, counting;
static const char *obstacle; /* What keeps this process from counting, if anything. */
static bool recorded, may_count, may_sample_device, keeps_code;
static uint64_t pc_interval_ns; /* 0 unless PCs may be sampled. */
static atomic_int hsa_users;

/* This lock guards all below. It is held while calling the SDK, so callbacks take it only when the
 * runtime starts, loads its first code object or shuts down. */
static pthread_mutex_t control = PTHREAD_MUTEX_INITIALIZER;
static _Atomic enum { UNSEEN, READY, RUNTIME_UP, CODE_LOADED, FINISHED } stage;
static struct request *request; /* Of the current block, or of one that waits for the SDK. */
static bool spooling, active, serializing;

static void settle(void) {
    dispatches_drain();
    sampler_stop();
    pc_samples_stop();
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

static void serialize(void) {
    int status = obstacle ? STATUS_OK : sdk.start_context(counting.context);
    if (status) obstacle = sdk_status_name(status);
    serializing = !obstacle;
}

/* `record` serializes kernels only once it knows that there is something to count. */
static int start_counting(void) {
    bool prepared = request->interval_ns ? may_sample_device : may_count;
    int status = prepared && !obstacle ? configs_create(request) : STATUS_OK;
    if (status) return status;
    if (recorded && may_count) serialize();
    if (obstacle || !prepared) {
        diagnose("counters_refused", 1, "No counters are collected: %s",
                 obstacle ? obstacle : UNPREPARED);
        return STATUS_NOT_AVAILABLE;
    }
    return STATUS_OK;
}

static int start_pc_sampling(void) {
    if (pc_interval_ns) return pc_samples_start(request);
    diagnose("service_refused", 1, "No PCs are sampled: %s", UNPREPARED);
    return STATUS_NOT_AVAILABLE;
}

/* Sampling the device waits for the HSA runtime, and all else for the first code object: a program
 * that forks before it uses the GPU would hang if counting had started. */
static bool is_due(void) { return stage >= (request->interval_ns ? RUNTIME_UP : CODE_LOADED); }

static int activate(void) {
    active = true;
    int status = request->counts ? start_counting() : STATUS_OK;
    dispatches_admit(request, !status && !request->interval_ns);
    if (request->pc_sampling) status = start_pc_sampling();
    if (serializing)
        diagnose("serialized_kernels", 1, "Counters were on, so each GPU ran one kernel at a time");
    sampler_start(status ? 0 : request->interval_ns);
    if (request->counts) on_exit(before_exit, NULL);
    return status;
}

static int begin_block(void) {
    if (!(spooling = spool_open(request_next(request, "folder", NULL))))
        return STATUS_OUT_OF_RESOURCES;
    process_describe(request);
    traces_start(request);
    if (is_due()) return activate();
    dispatches_admit(request, false);
    return STATUS_OK;
}

static void end_block(void) {
    if (spooling) {
        settle();
        traces_stop();
        spool_close();
        configs_free();
    }
    spooling = active = false;
    request_free(request);
    request = NULL;
}

/* A child that was forked before the GPU was used can use it, and `record` gives it a spool. */
static bool is_ours(void) { return !forked() || (recorded && !active && stage < CODE_LOADED); }

static void reach(int next) {
    pthread_mutex_lock(&control);
    if (forked()) {
        take_ownership();
        begin_block();
    }
    if ((int)stage < next) {
        stage = next;
        if (stage == CODE_LOADED && may_count && !recorded) serialize();
    }
    if (spooling && !active && is_due()) activate();
    on_exit(before_exit, NULL);
    pthread_mutex_unlock(&control);
}

static void on_first_code_object(void) { reach(CODE_LOADED); }

static void on_code_object(const struct event *event) {
    static pthread_once_t first = PTHREAD_ONCE_INIT;
    const struct sdk_code_object *code = event->payload;
    bool is_kept = keeps_code && event->operation == CODE_OBJECT_LOAD;
    if (!is_ours()) return;
    if (event->phase != PHASE_ENTER) {
        if (is_kept) code_unloaded(code->code_object_id);
        return;
    }
    if (is_kept) code_loaded(code);
    if (event->operation == CODE_OBJECT_KERNEL_SYMBOL) kernel_loaded(event->payload);
    pthread_once(&first, on_first_code_object);
}

/* The end of the first hsa_init, which is the one call that the SDK cannot trace. */
static void on_hsa_table(int table, uint64_t version, uint64_t instance, void **tables,
                         uint64_t count, void *unused) {
    if (!is_ours()) return;
    hsa_users = 1;
    reach(RUNTIME_UP);
}

/* The last hsa_shut_down frees the queues that the SDK samples through, and it makes no others. */
static void on_hsa_life(const struct event *event) {
    if (event->phase != PHASE_ENTER || !hsa_users) return;
    if ((hsa_users += event->operation == HSA_INIT ? 1 : -1)) return;
    pthread_mutex_lock(&control);
    sampler_stop();
    pc_samples_stop();
    may_sample_device = false;
    pc_interval_ns = 0;
    pthread_mutex_unlock(&control);
}

/* Services can be made only now. `only` is the request if no other will follow, else null. */
static int configure_tracing(const struct request *only) {
    static const int32_t life[] = {HSA_INIT, HSA_SHUT_DOWN};
    int status = agents_query();
    if (!status) status = sdk.create_context(&always.context);
    if (!status) status = sdk_trace(always.context, CALLBACK_CODE_OBJECT, NULL, 0, on_code_object);
    if (!status && (may_sample_device || pc_interval_ns))
        status = sdk_trace(always.context, KIND_HSA_CORE, life, COUNT(life), on_hsa_life);
    if (!status) status = dispatches_configure(always.context);
    if (!status) status = traces_configure(always.context, only);
    sdk.at_intercept_table_registration(on_hsa_table, HSA_TABLE, NULL);
    return status ? status : sdk.start_context(always.context);
}

/* Merely configuring these turns off the MI300's Peak TOPS Limiter, so it is never done unasked. */
static void configure_counting(const struct request *only) {
    if (obstacle) return;
    int status = may_count ? counting_configure(&counting) : STATUS_OK;
    if (!status && may_sample_device) status = sampler_configure(only);
    if (status) obstacle = sdk_status_name(status);
}

static int initialize(void *end_early, void *unused) {
    pthread_mutex_lock(&control);
    int status = configure_tracing(recorded ? request : NULL);
    stage = status ? FINISHED : READY;
    if (status) {
        complain("nothing is captured: %s", sdk_status_name(status));
    } else {
        configure_counting(recorded ? request : NULL);
        if (pc_interval_ns) pc_samples_configure(pc_interval_ns, recorded ? request : NULL);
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

static bool is_armed_for(const char *service) {
    const char *services = getenv("ROCPROF_PIPELINE_ARM");
    return services && strstr(services, service);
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
    may_count = recorded ? request->counts && !request->interval_ns : is_armed_for("counters");
    may_sample_device = recorded ? request->interval_ns : is_armed_for("device_sampling");
    if (may_count || may_sample_device) obstacle = prepare_counting();
    else if (recorded ? request->pc_sampling : is_armed_for("pc_sampling"))
        pc_interval_ns = strtoull(getenv("ROCPROF_PIPELINE_PC_NS") ?: "0", NULL, 10);
    keeps_code = recorded ? request->code_objects : is_armed_for("code_objects");
    spool_guard_fork();
    ranges_guard_fork();
    process_inspect();
    take_ownership();
    return &result;
}

/* The rest is called by Python. */

EXPORT uint32_t rocprof_pipeline_sdk_version(void) { return has_owner() ? sdk.version : 0; }

EXPORT const char *rocprof_pipeline_obstacle(void) { return obstacle; }

EXPORT void rocprof_pipeline_push(const char *message) { range_push(message); }

EXPORT void rocprof_pipeline_pop(void) { range_pop(); }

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
