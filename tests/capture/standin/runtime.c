/* Loading tools, and what a program does: launches, calls and copies. */
#include <dlfcn.h>

#include "standin.h"

enum { QUEUE_LENGTH = 64, DURATION_NS = 100000 };

struct job {
    dispatch_info info;
    u64 id, thread, correlation, grid, start, config, user;
    int gpu;
    unsigned listening;
    struct context *counting;
};

/* Each job passes the HSA thread, which completes it, and then the SDK's, which reads it. */
static struct job jobs[QUEUE_LENGTH];
static u64 submitted, completed, retired;
static pthread_mutex_t queueing = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t work[2] = {PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER};
static pthread_cond_t room = PTHREAD_COND_INITIALIZER;

atomic_int untimed, delay_us;
atomic_bool racing; /* The SDK's thread does not wait for the HSA thread. */
static _Atomic u64 dispatches, correlations;
static _Thread_local u64 enclosing_call;
static RECORD(tool_configure_result) tool;
static pid_t first_process;
static bool has_queue;
static int references;

int rocprofiler_is_initialized(int *status) { return *status = !!first_process, SUCCESS; }

static void *tool_field(size_t offset) { return (void *)tool.words[offset / 8]; }

static void finalize(void) {
    if (getpid() != first_process) {
        while (counting_context()) pause();
        REQUIRE(!has_queue);
    }
    for (int id = 0; id < CONTEXTS; id++) contexts[id].active = false;
    void (*finish)(void *) = tool_field(tool_configure_result__finalize);
    if (finish) finish(tool_field(tool_configure_result__tool_data));
}

static void configure(const char *path) {
    RECORD(client_id) client = {0};
    void *library = dlopen(path, RTLD_LAZY);
    REQUIRE(library);
    void *(*entry)(uint32_t, const char *, uint32_t, void *) =
        dlsym(library, "rocprofiler_configure");
    const char *posed = getenv("STANDIN_VERSION");
    void *result = entry(posed ? atoi(posed) : VERSION, "(stand-in)", 0, &client);
    if (!result) return;
    REQUIRE(*(char **)AT(client, client_id, name));
    memcpy(&tool, result, sizeof tool);
    configuring = true;
    ((int (*)(void *, void *))tool_field(tool_configure_result__initialize))(
        NULL, tool_field(tool_configure_result__tool_data));
    configuring = false;
}

/* Whatever follows the last colon of a list is dropped. */
void configure_tools(void) {
    char paths[8192] = "", *path = paths, *colon;
    if (first_process) return;
    first_process = getpid();
    atexit(finalize);
    strncat(paths, getenv("ROCP_TOOL_LIBRARIES") ?: "", sizeof paths - 2);
    if (*paths && !strchr(paths, ':')) strcat(paths, ":");
    for (; (colon = strchr(path, ':')); path = colon + 1)
        if (*colon = 0, *path) configure(path);
}

/* The first hsa_init is never reported. */
void runtime_init(void) {
    configure_tools();
    if (references++) return call_hsa(CALLBACK_TRACING_HSA_CORE_API, 0, 0, NULL);
    runtime_up = true;
    if (on_hsa_table) on_hsa_table(1, 0, 0, NULL, 0, NULL);
}

static void release(void) { runtime_up = --references; }

void runtime_shut_down(void) { call_hsa(CALLBACK_TRACING_HSA_CORE_API, 1, 0, release); }

/* The runtime asks for aqlprofile by its bare name. */
void create_queue(void) {
    has_queue = true;
    if (!counting_configured) return;
    void *aqlprofile = dlopen("libhsa-amd-aqlprofile64.so", RTLD_LAZY);
    REQUIRE(aqlprofile && dlsym(aqlprofile, "hsa_ven_amd_aqlprofile_version_major"));
}

static void complete(struct job *job) {
    RECORD(callback_tracing_kernel_dispatch_data) data = {{sizeof data}};
    if (delay_us) usleep(delay_us);
    if (!job->start) return;
    if (pc_sampling_configured) sample_pcs(job->gpu, job->id);
    PUT(data, callback_tracing_kernel_dispatch_data, start_timestamp, job->start);
    PUT(data, callback_tracing_kernel_dispatch_data, end_timestamp, job->start + DURATION_NS);
    memcpy(AT(data, callback_tracing_kernel_dispatch_data, dispatch_info),
           &job->info, sizeof job->info);
    call_back(job->listening, CALLBACK_TRACING_KERNEL_DISPATCH, KERNEL_DISPATCH_COMPLETE,
              CALLBACK_PHASE_NONE, job->thread, job->correlation, &data, &(u64){0});
}

static counting_data counting_data_of(const struct job *job, u64 start) {
    counting_data data = {{sizeof data}};
    PUT(data, dispatch_counting_service_data, correlation_id, job->correlation);
    PUT(data, dispatch_counting_service_data, start_timestamp, start);
    PUT(data, dispatch_counting_service_data, end_timestamp, start ? start + DURATION_NS : 0);
    memcpy(AT(data, dispatch_counting_service_data, dispatch_info), &job->info, sizeof job->info);
    return data;
}

static void retire(struct job *job) {
    sample *samples;
    if (!job->config) return;
    size_t count = read_samples(job->config, job->gpu, job->id, job->grid, &samples);
    job->counting->deliver(counting_data_of(job, job->start), samples, count, job->user, NULL);
    free(samples);
}

static u64 unfinished(void) { return submitted - (retired < completed ? retired : completed); }

bool is_busy(void) {
    pthread_mutex_lock(&queueing);
    bool busy = dispatches != submitted || unfinished();
    pthread_mutex_unlock(&queueing);
    return busy;
}

/* A thread is woken only if it can go on, and a launching one not for a single free place, so that
 * the stand-in takes little of a benchmark's time. */
static void *serve(void *argument) {
    bool reading = argument;
    u64 *done = reading ? &retired : &completed;
    for (pthread_mutex_lock(&queueing);;) {
        while (*done == (reading && !racing ? completed : submitted))
            pthread_cond_wait(&work[reading], &queueing);
        pthread_mutex_unlock(&queueing);
        (reading ? retire : complete)(&jobs[*done % QUEUE_LENGTH]);
        pthread_mutex_lock(&queueing);
        ++*done;
        if (!reading) pthread_cond_signal(&work[1]);
        if (unfinished() <= QUEUE_LENGTH / 2) pthread_cond_broadcast(&room);
    }
    return NULL;
}

void register_kernel(u64 id, u64 code_object, const char *symbol) {
#define SYMBOL(field, value)                                                                      \
    PUT(data, callback_tracing_code_object_kernel_symbol_register_data, field, value)
    RECORD(callback_tracing_code_object_kernel_symbol_register_data) data = {{sizeof data}};
    int kind = CALLBACK_TRACING_CODE_OBJECT, operation = CODE_OBJECT_DEVICE_KERNEL_SYMBOL_REGISTER;
    char *name = strdup(symbol);
    SYMBOL(kernel_id, id), SYMBOL(code_object_id, code_object), SYMBOL(kernel_name, name);
    SYMBOL(group_segment_size, 512), SYMBOL(private_segment_size, 8), SYMBOL(sgpr_count, 16);
    SYMBOL(arch_vgpr_count, 24), SYMBOL(accum_vgpr_count, 4);
    call_back(listeners(kind, operation), kind, operation, CALLBACK_PHASE_LOAD, gettid(), 0, &data,
              &(u64){0});
    free(name);
}

/* Their code object has no image. */
void load_kernels(void) {
    const char *names[] = {"saxpy.kd", "_Z4gemmIfEvPT_i.kd", "reduce_rows.kd"};
    RECORD(callback_tracing_code_object_load_data) data = {{sizeof data, 1}};
    int kind = CALLBACK_TRACING_CODE_OBJECT;
    first_process = getpid();
    create_queue();
    call_back(listeners(kind, CODE_OBJECT_LOAD), kind, CODE_OBJECT_LOAD, CALLBACK_PHASE_LOAD,
              gettid(), 0, &data, &(u64){0});
    for (u64 i = 0; i < COUNT(names); i++) register_kernel(1 + i, 1, names[i]);
    for (u64 reading = 0; reading < 2; reading++) {
        pthread_t thread;
        pthread_create(&thread, NULL, serve, (void *)reading);
        pthread_detach(thread);
    }
}

static dispatch_info describe(const struct job *job, u64 kernel) {
    dispatch_info info = {{72}};
    PUT(info, kernel_dispatch_info, agent_id, FIRST_HANDLE + 1 + job->gpu);
    PUT(info, kernel_dispatch_info, queue_id, 1 + job->gpu);
    PUT(info, kernel_dispatch_info, kernel_id, kernel);
    PUT(info, kernel_dispatch_info, dispatch_id, job->id);
    PUT(info, kernel_dispatch_info, private_segment_size, 8);
    PUT(info, kernel_dispatch_info, group_segment_size, 1024);
    memcpy(AT(info, kernel_dispatch_info, workgroup_size), (uint32_t[]){32, 2, 1}, 12);
    memcpy(AT(info, kernel_dispatch_info, grid_size), (uint32_t[]){job->grid, 2, 3}, 12);
    return info;
}

void launch(int gpu, u64 kernel, u64 grid, u64 start) {
    int kind = CALLBACK_TRACING_KERNEL_DISPATCH, enqueue = KERNEL_DISPATCH_ENQUEUE;
    struct job job = {.id = ++dispatches, .thread = gettid(), .gpu = gpu, .grid = grid,
                      .correlation = enclosing_call ?: ++correlations,
                      .start = untimed ? 0 : start ?: now(),
                      .listening = listeners(kind, enqueue), .counting = counting_context()};
    RECORD(callback_tracing_kernel_dispatch_data) data = {{sizeof data}};
    job.info = describe(&job, kernel);
    memcpy(AT(data, callback_tracing_kernel_dispatch_data, dispatch_info),
           &job.info, sizeof job.info);
    for (int phase = CALLBACK_PHASE_ENTER; phase <= CALLBACK_PHASE_EXIT; phase++) {
        call_back(job.listening, kind, enqueue, phase, job.thread, job.correlation, &data,
                  &(u64){0});
        if (job.counting && phase == CALLBACK_PHASE_ENTER)
            job.counting->choose(counting_data_of(&job, 0), &job.config, &job.user, NULL);
    }
    pthread_mutex_lock(&queueing);
    while (unfinished() == QUEUE_LENGTH) pthread_cond_wait(&room, &queueing);
    jobs[submitted++ % QUEUE_LENGTH] = job;
    pthread_cond_signal(&work[0]);
    if (racing) pthread_cond_signal(&work[1]);
    pthread_mutex_unlock(&queueing);
}

void synchronize(void) {
    pthread_mutex_lock(&queueing);
    while (unfinished()) pthread_cond_wait(&room, &queueing);
    pthread_mutex_unlock(&queueing);
}

/* The return value is there only in the exit phase. A call that nobody traces has no ID. */
static void call(int kind, int operation, void *data, char *slot, u64 returned,
                 void (*inside)(void)) {
    unsigned listening = listeners(kind, operation);
    u64 kept = 0, outer = enclosing_call, id = listening ? ++correlations : outer;
    call_back(listening, kind, operation, CALLBACK_PHASE_ENTER, gettid(), id, data, &kept);
    enclosing_call = id;
    if (inside) inside();
    enclosing_call = outer;
    if (slot) memcpy(slot, &returned, sizeof returned);
    call_back(listening, kind, operation, CALLBACK_PHASE_EXIT, gettid(), id, data, &kept);
}

void call_hsa(int kind, int operation, u64 returned, void (*inside)(void)) {
    RECORD(callback_tracing_hsa_api_data) data = {{sizeof data}};
    call(kind, operation, &data, AT(data, callback_tracing_hsa_api_data, retval), returned, inside);
}

void call_roctx(int operation, u64 argument, u64 returned) {
    RECORD(callback_tracing_marker_api_data) data = {{sizeof data}};
    PUT(data, callback_tracing_marker_api_data, args, argument);
    call(CALLBACK_TRACING_MARKER_CORE_API, operation, &data,
         AT(data, callback_tracing_marker_api_data, retval), returned, NULL);
}

/* Operation 0 is roctxProfilerPause, and 1 roctxProfilerResume. */
void control_profiler(int operation, u64 thread) {
    RECORD(callback_tracing_marker_api_data) data = {{sizeof data}};
    PUT(data, callback_tracing_marker_api_data, args, thread);
    call(CALLBACK_TRACING_MARKER_CONTROL_API, operation, &data, NULL, 0, NULL);
}

void call_hip(int operation, u64 returned, void (*inside)(void)) {
    RECORD(callback_tracing_hip_api_data) data = {{sizeof data}};
    memset(data.words + 1, 0xee, sizeof data - 8);
    call(CALLBACK_TRACING_HIP_RUNTIME_API, operation, &data,
         AT(data, callback_tracing_hip_api_data, retval), returned, inside);
}

void copy_to_gpu(int gpu, u64 bytes) {
#define COPY(field, value) PUT(record, buffer_tracing_memory_copy_record, field, value)
    RECORD(buffer_tracing_memory_copy_record) record = {{sizeof record}};
    u64 start = now();
    COPY(kind, BUFFER_TRACING_MEMORY_COPY), COPY(operation, MEMORY_COPY_HOST_TO_DEVICE);
    COPY(correlation_id, ++correlations), COPY(thread_id, gettid()), COPY(bytes, bytes);
    COPY(start_timestamp, start), COPY(end_timestamp, start + DURATION_NS);
    COPY(src_agent_id, FIRST_HANDLE), COPY(dst_agent_id, FIRST_HANDLE + 1 + gpu);
    trace_to_buffers(BUFFER_TRACING_MEMORY_COPY, MEMORY_COPY_HOST_TO_DEVICE, &record,
                     sizeof record);
}
