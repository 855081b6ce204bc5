/* What the program does on the host: pauses, API calls, ROCTx ranges and copies. */
#include <fnmatch.h>
#include <sys/queue.h>
#include <sys/syscall.h>

#include "owner.h"
#include "process.h"
#include "spool.h"
#include "traces.h"

/* Pauses are remembered with their times, since a copy is reported long after it was made. Nothing
 * is changed once it is listed, so a launch takes no lock for them. */

struct turn {
    const struct turn *earlier;
    uint64_t ns;
    bool paused;
};

static struct pausing {
    struct pausing *other;
    uint64_t thread_id;
    const struct turn *_Atomic last;
} *_Atomic pausings;

static struct pausing *pausing_of(uint64_t thread_id) {
    struct pausing *pausing = pausings;
    while (pausing && pausing->thread_id != thread_id) pausing = pausing->other;
    return pausing;
}

static struct turn own_turn(uint64_t thread_id, uint64_t ns) {
    const struct pausing *pausing = pausing_of(thread_id);
    const struct turn *turn = pausing ? pausing->last : NULL;
    while (turn && turn->ns > ns) turn = turn->earlier;
    return turn ? *turn : (struct turn){0};
}

/* What was said last, of the thread or of all threads. */
static struct turn turn_at(uint64_t thread_id, uint64_t ns) {
    struct turn own = own_turn(thread_id, ns), all = own_turn(0, ns);
    return own.ns > all.ns ? own : all;
}

bool is_paused(uint64_t thread_id, uint64_t ns) { return turn_at(thread_id, ns).paused; }

static void on_control(const struct event *event) {
    static pthread_mutex_t turning = PTHREAD_MUTEX_INITIALIZER;
    if (event->phase != PHASE_ENTER || event->operation > PROFILER_RESUME) return;
    uint64_t thread_id = ((const struct sdk_marker_data *)event->payload)->args.thread_id;
    pthread_mutex_lock(&turning);
    struct pausing *pausing = pausing_of(thread_id);
    if (!pausing && (pausing = malloc(sizeof *pausing))) {
        *pausing = (struct pausing){pausings, thread_id, NULL};
        pausings = pausing;
    }
    struct turn *turn = pausing ? malloc(sizeof *turn) : NULL;
    if (turn) {
        *turn = (struct turn){pausing->last, now_ns(), event->operation == PROFILER_PAUSE};
        pausing->last = turn;
    }
    pthread_mutex_unlock(&turning);
}

/* API calls come by callback, the only form that has their arguments, and that tells at a launch
 * which call is open. */

enum { MAX_OPERATIONS = 1024 };

static const char *const DOMAINS[] = {
    NULL, "HSA_CORE_API", "HSA_AMD_EXT_API", "HSA_IMAGE_EXT_API", "HSA_FINALIZE_EXT_API",
    "HIP_RUNTIME_API",
};

static struct service calls, copies;
/* The name of each function that this block traces. The SDK's names are string literals. */
static const char *_Atomic traced[COUNT(DOMAINS)][MAX_OPERATIONS];
static _Thread_local uint64_t outermost;

struct call {
    uint64_t thread_id, correlation_id, parent_id, start_ns, end_ns, returned;
};

/* Patterns match a domain or a function, and the last match decides: against, if it starts with
 * "!". Graph launches are traced unasked: nothing else tells which kernels were one graph. */
static const char *wanted(const struct request *request, int kind, int32_t operation) {
    const char *name = NULL;
    if (sdk.query_buffer_tracing_kind_operation_name(kind, operation, &name, &(uint64_t){0}))
        return NULL;
    bool chosen = name && !fnmatch("hipGraphLaunch*", name, 0);
    for (const char *at = NULL; name && (at = request_next(request, "calls", at));) {
        const char *pattern = at + (*at == '!');
        if (!fnmatch(pattern, name, 0) || !fnmatch(pattern, DOMAINS[kind], 0)) chosen = *at != '!';
    }
    return chosen ? name : NULL;
}

static int on_argument(int kind, int operation, uint32_t number, const void *address,
                       int32_t indirections, const char *type, const char *name, const char *value,
                       int32_t dereferences, void *frames) {
    frame_field(frames, name);
    frame_field(frames, value);
    return 0;
}

static void spool_call(const struct event *event, const char *name) {
    struct call call = {event->thread_id, event->correlation_id, event->parent_id,
                        *event->kept,     now_ns(),              sdk_returned(event)};
    struct frames frames = {0};
    frame_begin(&frames, FRAME_CALL, &call, sizeof call);
    frame_field(&frames, DOMAINS[event->kind]);
    frame_field(&frames, name);
    sdk_arguments(event, on_argument, &frames);
    frame_end(&frames);
    spool_write(&frames);
}

static void on_call(const struct event *event) {
    if (event->operation >= MAX_OPERATIONS) return;
    const char *name = traced[event->kind][event->operation];
    if (event->phase == PHASE_ENTER) {
        if (name && !outermost) outermost = event->correlation_id;
        *event->kept = now_ns();
    } else {
        if (outermost == event->correlation_id) outermost = 0;
        if (name && !is_paused(event->thread_id, *event->kept)) spool_call(event, name);
    }
}

/* The SDK wraps only the functions that are asked for now. Without a request any may be wanted
 * later, and an empty list asks for all. */
static int calls_configure(const struct request *request) {
    int status = sdk.create_context(&calls.context);
    for (int kind = KIND_HSA_CORE; kind <= KIND_HIP && !status; kind++) {
        int32_t operations[MAX_OPERATIONS];
        size_t count = 0;
        for (int32_t operation = 0; request && operation < MAX_OPERATIONS; operation++)
            if (wanted(request, kind, operation)) operations[count++] = operation;
        if (count || !request) status = sdk_trace(calls.context, kind, operations, count, on_call);
    }
    return status;
}

/* ROCTx ranges and marks. They are followed between blocks too, since a range may enclose one. */

struct range {
    struct {
        uint64_t is_mark, thread_id, correlation_id, parent_id, start_ns, end_ns;
    } words;
    uint64_t stop_id; /* What roctxRangeStop will name it by. */
    bool pushed;
    struct range *outer;
    LIST_ENTRY(range) others;
    char message[];
};

static pthread_mutex_t listing = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, range) open_ranges;
static _Thread_local struct range *innermost;

static void lock(void) { pthread_mutex_lock(&listing); }
static void unlock(void) { pthread_mutex_unlock(&listing); }

/* Call this after the spool's guard, so that a fork takes the two locks in their usual order. */
void ranges_guard_fork(void) { pthread_atfork(lock, unlock, unlock); }

static uint64_t innermost_range(void) { return innermost ? innermost->words.correlation_id : 0; }

/* The ID that leads to a dispatch's range: that of a call that is spooled or else, as in rocprofv3,
 * the range's own. The SDK's may be of a call that the request leaves out. */
uint64_t cause_of_launch(uint64_t stated) {
    return outermost ? outermost : innermost ? innermost_range() : stated;
}

static struct range *begin_range(const struct event *event, const char *message) {
    if (!message) message = "";
    struct range *range = calloc(1, sizeof *range + strlen(message) + 1);
    if (!range) return NULL;
    strcpy(range->message, message);
    range->words.is_mark = event->operation == MARK;
    range->words.thread_id = event->thread_id;
    range->words.correlation_id = event->correlation_id;
    range->words.parent_id = innermost_range();
    range->words.start_ns = now_ns();
    range->pushed = event->operation == RANGE_PUSH;
    range->stop_id = sdk_returned(event);
    LIST_INSERT_HEAD(&open_ranges, range, others);
    return range;
}

/* A range that reaches out of a pause is kept, since captured kernels may lie in it. */
static void spool_range(struct range *range) {
    struct turn last = turn_at(range->words.thread_id, UINT64_MAX);
    if (last.paused && last.ns <= range->words.start_ns) return;
    range->words.end_ns = range->words.is_mark ? range->words.start_ns : now_ns();
    spool_frame(FRAME_RANGE, &range->words, sizeof range->words, range->message);
}

static void end_range(struct range *range) {
    if (!range) return;
    if (range == innermost) innermost = range->outer;
    spool_range(range);
    LIST_REMOVE(range, others);
    free(range);
}

static struct range *started_as(uint64_t stop_id) {
    struct range *range;
    LIST_FOREACH(range, &open_ranges, others)
        if (!range->pushed && range->stop_id == stop_id) break;
    return range;
}

static void on_marker(const struct event *event) {
    const struct sdk_marker_data *data = event->payload;
    struct range *range;
    if (event->phase != PHASE_EXIT) return;
    lock();
    switch (event->operation) {
    case MARK: end_range(begin_range(event, data->args.message)); break;
    case RANGE_START: begin_range(event, data->args.message); break;
    case RANGE_STOP: end_range(started_as(data->args.range_id)); break;
    case RANGE_POP: end_range(innermost); break;
    case RANGE_PUSH:
        if ((range = begin_range(event, data->args.message))) {
            range->outer = innermost;
            innermost = range;
        }
    }
    unlock();
}

static void hear(uint32_t operation, const char *message) {
    static _Atomic uint64_t next_id = 1ull << 40; /* Above the SDK's correlation IDs. */
    if (!has_owner() || forked()) return;
    on_marker(&(struct event){.thread_id = syscall(SYS_gettid), .correlation_id = next_id++,
                              .operation = operation, .phase = PHASE_EXIT,
                              .payload = &(struct sdk_marker_data){.args.message = message}});
}

void range_push(const char *message) { hear(RANGE_PUSH, message); }

void range_pop(void) { hear(RANGE_POP, NULL); }

/* Memory copies, which come in a buffer. */

static void add_copy(struct frames *frames, const struct sdk_copy_record *copy) {
    if (copy->size < sizeof *copy || is_paused(copy->thread_id, copy->start_timestamp)) return;
    uint64_t words[] = {copy->operation,             copy->bytes,
                        node_of(copy->src_agent_id), node_of(copy->dst_agent_id),
                        copy->thread_id,             copy->correlation_id[0],
                        copy->start_timestamp,       copy->end_timestamp};
    frame_begin(frames, FRAME_COPY, words, sizeof words);
    frame_end(frames);
}

static void on_copies(handle context, handle buffer, const struct sdk_header **headers,
                      size_t count, void *data, uint64_t dropped) {
    if (forked()) return;
    struct frames frames = {0};
    for (size_t i = 0; i < count; i++)
        if (headers[i]->category == CATEGORY_TRACING && headers[i]->kind == BUFFER_COPY)
            add_copy(&frames, headers[i]->payload);
    spool_write(&frames);
    if (dropped) diagnose("records_lost", dropped, "The SDK dropped a copy");
}

/* Ranges and pauses are heard all the time. Calls and copies are traced only within a block. */

int traces_configure(handle always, const struct request *only) {
    int status = calls_configure(only);
    if (status) complain("calls cannot be traced: %s", sdk_status_name(status));
    status = sdk_trace(always, KIND_MARKER, NULL, 0, on_marker);
    if (!status) status = sdk_trace(always, KIND_MARKER_CONTROL, NULL, 0, on_control);
    if (!status) status = sdk_create_buffered(&copies, on_copies);
    if (status) return status;
    return sdk.configure_buffer_tracing_service(copies.context, BUFFER_COPY, NULL, 0,
                                                copies.buffer);
}

void traces_start(const struct request *request) {
    for (int kind = KIND_HSA_CORE; kind <= KIND_HIP; kind++)
        for (int32_t operation = 0; operation < MAX_OPERATIONS; operation++)
            traced[kind][operation] = wanted(request, kind, operation);
    int status = sdk.start_context(copies.context);
    if (status) diagnose("service_refused", 1, "Tracing copies: %s", sdk_status_name(status));
    status = sdk.start_context(calls.context);
    if (status) diagnose("service_refused", 1, "Tracing calls: %s", sdk_status_name(status));
}

void traces_flush(void) { sdk_flush(&copies); }

/* The ranges that are still open are spooled as ending with the block. */
void traces_stop(void) {
    struct range *range;
    sdk_stop(&calls);
    sdk_stop(&copies);
    lock();
    LIST_FOREACH(range, &open_ranges, others) spool_range(range);
    unlock();
}
