/* What the program does on the host: API calls, ROCTx ranges and copies. Calls come by callback,
 * the only form that has their arguments, and that tells at a launch which call is open. */
#include <fnmatch.h>
#include <sys/queue.h>

#include "owner.h"
#include "process.h"
#include "spool.h"
#include "traces.h"

enum { MAX_OPERATIONS = 1024 };

static const char *const DOMAINS[] = {
    NULL, "HSA_CORE_API", "HSA_AMD_EXT_API", "HSA_IMAGE_EXT_API", "HSA_FINALIZE_EXT_API",
    "HIP_RUNTIME_API",
};

static struct service calls;
/* The name of each function that this block traces. The SDK's names are string literals. */
static const char *_Atomic traced[COUNT(DOMAINS)][MAX_OPERATIONS];
static _Thread_local uint64_t outermost;

struct call {
    uint64_t thread_id, correlation_id, parent_id, start_ns, end_ns, returned;
};

/* Patterns match a domain or a function, and the last match decides: against, if it starts with
 * "!". */
static const char *wanted(const struct request *request, int kind, int32_t operation) {
    const char *name = NULL;
    if (sdk.query_buffer_tracing_kind_operation_name(kind, operation, &name, &(uint64_t){0}))
        return NULL;
    bool chosen = false;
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

uint64_t outermost_call(void) { return outermost; }

static void spool_call(const struct event *event, const char *name) {
    bool is_hsa = event->kind != KIND_HIP;
    struct call call = {event->thread_id, event->correlation_id, event->parent_id,
                        *event->kept,     now_ns(),              is_hsa ? sdk_returned(event) : 0};
    struct frames frames = {0};
    frame_begin(&frames, FRAME_CALL, &call, sizeof call);
    frame_field(&frames, DOMAINS[event->kind]);
    frame_field(&frames, name);
    if (is_hsa) sdk_arguments(event, on_argument, &frames);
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
        if (name) spool_call(event, name);
    }
}

/* The SDK wraps only the functions that are asked for now. Without a request any may be wanted
 * later, and an empty list asks for all. */
int calls_configure(const struct request *request) {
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

void calls_start(const struct request *request) {
    if (!request_next(request, "calls", NULL)) return;
    for (int kind = KIND_HSA_CORE; kind <= KIND_HIP; kind++)
        for (int32_t operation = 0; operation < MAX_OPERATIONS; operation++)
            traced[kind][operation] = wanted(request, kind, operation);
    int status = sdk.start_context(calls.context);
    if (status) diagnose("service_refused", 1, "Tracing calls: %s", sdk_status_name(status));
}

void calls_stop(void) { sdk_stop(&calls); }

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

uint64_t innermost_range(void) { return innermost ? innermost->words.correlation_id : 0; }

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

static void spool_range(struct range *range) {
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

void on_marker(const struct event *event) {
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

/* At the end of a block, the ranges that are still open are spooled as ending with it. */
void ranges_spool_open(void) {
    struct range *range;
    lock();
    LIST_FOREACH(range, &open_ranges, others) spool_range(range);
    unlock();
}

/* Memory copies, which come in a buffer. */

static void add_copy(struct frames *frames, const struct sdk_copy_record *copy) {
    if (copy->size < sizeof *copy) return;
    uint64_t words[] = {copy->operation,             copy->bytes,
                        node_of(copy->src_agent_id), node_of(copy->dst_agent_id),
                        copy->thread_id,             copy->correlation_id[0],
                        copy->start_timestamp,       copy->end_timestamp};
    frame_begin(frames, FRAME_COPY, words, sizeof words);
    frame_end(frames);
}

void on_copies(handle context, handle buffer, const struct sdk_header **headers, size_t count,
               void *data, uint64_t dropped) {
    if (forked()) return;
    struct frames frames = {0};
    for (size_t i = 0; i < count; i++)
        if (headers[i]->category == CATEGORY_TRACING && headers[i]->kind == BUFFER_COPY)
            add_copy(&frames, headers[i]->payload);
    spool_write(&frames);
    if (dropped) diagnose("records_lost", dropped, "The SDK dropped a copy");
}
