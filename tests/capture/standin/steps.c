/* The steps of a simulated program, each a word and its arguments. */
#include <dlfcn.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "standin.h"

enum { DOORBELL = 42 };

/* GPU, kernel, grid, how often, and a start time. */
static void *launches(void *arguments) {
    const u64 *n = arguments;
    for (u64 i = 0; i < (n[3] ?: 1); i++) launch(n[0], n[1] ?: 1, n[2] ?: 64, n[4]);
    return NULL;
}

static void launch_once(void) { launches((u64[5]){0}); }

static void launch_graph(void) { launches((u64[5]){0, 1, 64, 2}), launches((u64[5]){0, 2}); }

/* As HIP launches: by ringing a queue's doorbell, which is hsa_signal_store_screlease. */
static void ring(void) { call_hsa(CALLBACK_TRACING_HSA_CORE_API, DOORBELL, 0, launch_once); }

static void *busy_thread(void *arguments) {
    call_roctx(MARKER_CORE_API_ID_roctxRangePushA, (u64) "worker", 0);
    launches(arguments);
    call_hsa(CALLBACK_TRACING_HSA_CORE_API, 2, 0, NULL);
    call_hip(1, 0, launch_once);
    copy_to_gpu(0, 8);
    call_roctx(MARKER_CORE_API_ID_roctxRangePop, 0, 0);
    return NULL;
}

static void in_threads(u64 count, u64 launches_each) {
    pthread_t threads[count];
    u64 arguments[count][5];
    for (u64 t = 0; t < count; t++) {
        memcpy(arguments[t], (u64[5]){t % GPUS, 1 + t % 3, 64, launches_each}, sizeof *arguments);
        pthread_create(&threads[t], NULL, busy_thread, arguments[t]);
    }
    for (u64 t = 0; t < count; t++) pthread_join(threads[t], NULL);
}

static void *until_told(void *stop) {
    while (!*(atomic_bool *)stop) busy_thread((u64[5]){1});
    return NULL;
}

/* As Python would, while two other threads keep the GPU busy. */
static void capture_blocks(u64 count, const char *request) {
    void *tool = dlopen(getenv("ROCP_TOOL_LIBRARIES"), RTLD_LAZY | RTLD_NOLOAD);
    int (*begin)(const char *) = dlsym(tool, "rocprof_pipeline_begin");
    void (*end)(void) = dlsym(tool, "rocprof_pipeline_end");
    atomic_bool stop = false;
    pthread_t threads[2];
    for (int t = 0; t < 2; t++) pthread_create(&threads[t], NULL, until_told, &stop);
    for (u64 block = 0; block < count; block++) {
        REQUIRE(begin(request) == SUCCESS);
        launch_once();
        end();
    }
    stop = true;
    for (int t = 0; t < 2; t++) pthread_join(threads[t], NULL);
}

/* The child makes calls that would be spooled, and must leave with its own exit code. */
static void fork_a_child(bool without_handlers) {
    int status;
    if (!(without_handlers ? syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) : fork())) {
        alarm(10);
        call_roctx(MARKER_CORE_API_ID_roctxMarkA, (u64) "child", 0);
        call_hsa(CALLBACK_TRACING_HSA_CORE_API, 2, 0, NULL);
        exit(7);
    }
    wait(&status);
    REQUIRE(WIFEXITED(status) && WEXITSTATUS(status) == 7);
}

/* Writes then fall short and fail, as on a full disk. */
static void leave_room(u64 bytes) {
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){bytes, RLIM_INFINITY});
}

void standin_step(const char *step) {
    char word[16] = "";
    u64 n[5] = {0};
    sscanf(step, "%15s %lu %lu %lu %lu %lu", word, n, n + 1, n + 2, n + 3, n + 4);
    u64 text = (u64)(step + strlen(word) + 1);
#define STEP(name, action) if (!strcmp(word, name)) { action; return; }
    STEP("configure", configure_tools()) /* As when HIP is loaded, and not yet used. */
    STEP("init", runtime_init())
    STEP("shutdown", runtime_shut_down())
    STEP("queue", create_queue())
    STEP("limited", REQUIRE(!limiter_off))
    STEP("load", load_kernels())
    STEP("image", load_code_object((char *)text, false)) /* It is code object 2. */
    STEP("file", load_code_object((char *)text, true))
    STEP("symbol", register_kernel(4, 2, (char *)text))
    STEP("addresses", synchronize(); memcpy(sampled_addresses, n, sizeof n))
    STEP("launch", launches(n))
    STEP("await", while (n[3]--) { launch(n[0], n[1], n[2], 0); synchronize(); })
    STEP("threads", in_threads(n[0], n[1]))
    STEP("blocks", capture_blocks(n[0], strchr((char *)text, ' ') + 1))
    STEP("sync", synchronize())
    STEP("racing", racing = true) /* Before the first launch. */
    STEP("untimed", untimed = n[0])
    STEP("delay", delay_us = n[0])
    STEP("opaque", id_mask = 0x5a5a5a5a5a5a5a5a)
    STEP("lifelike", lifelike = true)
    STEP("reading", synchronize(); last_reading = atof((char *)text))
    STEP("hsa", call_hsa(n[0], n[1], n[2], NULL))
    STEP("hip", call_hip(n[0], n[1], launch_once))
    STEP("ring", call_hip(1, 0, ring))
    STEP("graph", call_hip(2, 0, launch_graph))
    STEP("pause", control_profiler(0, n[0] ? gettid() : 0))
    STEP("resume", control_profiler(1, n[0] ? gettid() : 0))
    STEP("copy", copy_to_gpu(n[0], n[1]))
    STEP("mark", call_roctx(MARKER_CORE_API_ID_roctxMarkA, text, 0))
    STEP("push", call_roctx(MARKER_CORE_API_ID_roctxRangePushA, text, 0))
    STEP("pop", call_roctx(MARKER_CORE_API_ID_roctxRangePop, 0, 0))
    STEP("start", call_roctx(MARKER_CORE_API_ID_roctxRangeStartA, text, 42))
    STEP("stop", call_roctx(MARKER_CORE_API_ID_roctxRangeStop, 42, 0))
    STEP("fork", fork_a_child(n[0]))
    STEP("split", if (fork()) wait(NULL)) /* The child takes the other steps first. */
    STEP("room", leave_room(n[0]))
    STEP("say", puts((char *)text); fflush(stdout))
    STEP("listen", getchar())
    STEP("sleep", usleep(1000 * n[0]))
    STEP("kill", raise(SIGKILL))
    STEP("exit", exit(n[0]))
    REQUIRE(!"a known step");
}
