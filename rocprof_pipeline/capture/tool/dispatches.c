/* Kernels and their dispatches. A framework loads tens of thousands of kernels, so one is spooled
 * only when it is launched. */
#include <search.h>

#include "code.h"
#include "counters.h"
#include "dispatches.h"
#include "owner.h"
#include "process.h"
#include "traces.h"

struct kernel {
    uint64_t id, vgpr_count, accum_vgpr_count, sgpr_count, lds_bytes, scratch_bytes;
    char *symbol;
    uint64_t code_object_id, block, launches, turn;
    bool selected;
};

static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;
static void *kernels;

/* Kernels are never removed, so the result outlives the lock. */
static struct kernel *find_or_add(struct kernel wanted, const char *symbol) {
    pthread_mutex_lock(&loading);
    struct kernel **node = tfind(&wanted, &kernels, by_id);
    if (!node) {
        struct kernel *kernel = malloc(sizeof *kernel + strlen(symbol) + 1);
        if (kernel) {
            *kernel = wanted;
            kernel->symbol = strcpy((char *)(kernel + 1), symbol);
            if (!(node = tsearch(kernel, &kernels, by_id))) free(kernel);
        }
    }
    struct kernel *found = node ? *node : NULL;
    pthread_mutex_unlock(&loading);
    return found;
}

void kernel_loaded(const struct sdk_kernel_symbol *stated) {
    if (!stated->kernel_name) return;
    find_or_add((struct kernel){.id = stated->kernel_id,
                                .code_object_id = stated->code_object_id,
                                .vgpr_count = stated->arch_vgpr_count,
                                .accum_vgpr_count = stated->accum_vgpr_count,
                                .sgpr_count = stated->sgpr_count,
                                .lds_bytes = stated->group_segment_size,
                                .scratch_bytes = stated->private_segment_size},
                stated->kernel_name);
}

/* The name that rocprofv3 would show: demangled, and without the descriptor's suffix. */
static char *name_of(const char *symbol) {
    size_t length = strlen(symbol);
    if (length > 3 && !strcmp(symbol + length - 3, ".kd")) length -= 3;
    char *name = strndup(symbol, length);
    if (!name || !sdk.demangle || strncmp(name, "_Z", 2)) return name;
    char *demangled = sdk.demangle(name, NULL, NULL, &(int){0});
    if (!demangled) return name;
    free(name);
    return demangled;
}

static bool introduce(struct kernel *kernel, const struct request *request, uint64_t block) {
    char *name = name_of(kernel->symbol);
    kernel->selected = name &&
                       (!request->include || !regexec(request->include, name, 0, NULL, 0)) &&
                       (!request->exclude || regexec(request->exclude, name, 0, NULL, 0));
    struct frames frames = {0};
    if (kernel->selected) {
        if (request->code_objects) code_spool(kernel->code_object_id, block);
        frame_begin(&frames, FRAME_KERNEL, kernel, offsetof(struct kernel, symbol));
        frame_field(&frames, name);
        frame_field(&frames, kernel->symbol);
        frame_digits(&frames, kernel->code_object_id);
        frame_end(&frames);
    }
    free(name);
    return !kernel->selected || spool_write(&frames);
}

/* Null unless the request's patterns select the kernel. One thread at a time may call this. */
static struct kernel *kernel_launched(uint64_t id, const struct request *request, uint64_t block) {
    struct kernel *kernel = find_or_add((struct kernel){.id = id}, "(unknown kernel)");
    if (!kernel) return NULL;
    if (kernel->block != block && introduce(kernel, request, block)) {
        kernel->block = block;
        kernel->launches = 0;
    }
    kernel->launches++;
    return kernel->selected ? kernel : NULL;
}

/* Dispatches, from enqueue to completion and samples, which come on three different threads. */

enum { COMPLETION = 1, SAMPLES = 2 };

/* A dispatch of which something is still to come. Its ID comes first, for `by_id`. */
struct flight {
    struct dispatch dispatch;
    struct config *config;
    unsigned awaited;
    bool selected, spooled, busy;
};

static pthread_mutex_t flying = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t delivered = PTHREAD_COND_INITIALIZER;
static void *flights;
static uint64_t selected_flights, busy_flights, abandoned_flights, block, launches;
static const struct request *request; /* Null while no dispatch is admitted. */
static bool counting;
static struct frames selections; /* Used as a plain array that grows: a bit for each dispatch. */

static struct flight *find(uint64_t dispatch_id) {
    struct flight **node = tfind(&dispatch_id, &flights, by_id);
    return node ? *node : NULL;
}

/* With a turn for each kernel, a loop of N kernels cannot fall into step with N configs. */
static struct config *next_config(struct agent *agent, struct kernel *kernel) {
    if (kernel->launches == 1 || !request->rotate_by_kernel) kernel->turn = agent->turn;
    agent->turn++;
    return &agent->configs[kernel->turn++ / request->rotate_every % agent->config_count];
}

static void remember_selection(uint64_t dispatch_id) {
    while (selections.used <= dispatch_id / 8 && !selections.failed)
        frame_append(&selections, &(uint64_t){0}, sizeof(uint64_t));
    if (!selections.failed) selections.bytes[dispatch_id / 8] |= 1 << dispatch_id % 8;
}

bool dispatch_was_selected(uint64_t dispatch_id) {
    pthread_mutex_lock(&flying);
    bool selected = dispatch_id / 8 < selections.used &&
                    selections.bytes[dispatch_id / 8] & 1 << dispatch_id % 8;
    pthread_mutex_unlock(&flying);
    return selected;
}

static void apply_filters(struct flight *flight, const struct sdk_dispatch_info *info) {
    struct agent *agent = agent_of(info->agent_id);
    launches++;
    if (!agent || !agent_selected(agent, request)) return;
    struct kernel *kernel = kernel_launched(info->kernel_id, request, block);
    if (!kernel || !intervals_admit(&request->iterations, kernel->launches)) return;
    if (!intervals_admit(&request->dispatches, launches)) return;
    flight->selected = true;
    selected_flights++;
    if (request->pc_sampling) remember_selection(info->dispatch_id);
    if (counting && agent->config_count) flight->config = next_config(agent, kernel);
}

static struct flight *announce(const struct event *event, const struct sdk_dispatch_info *info) {
    struct flight *flight = calloc(1, sizeof *flight);
    if (!flight) return NULL;
    flight->dispatch = (struct dispatch){
        .dispatch_id = info->dispatch_id,
        .agent_id = node_of(info->agent_id),
        .queue_id = info->queue_id,
        .kernel_id = info->kernel_id,
        .thread_id = event->thread_id,
        .correlation_id = cause_of_launch(event->correlation_id),
        .scratch_bytes = info->private_segment_size,
        .lds_bytes = info->group_segment_size,
        .workgroup = {info->workgroup_size[0], info->workgroup_size[1], info->workgroup_size[2]},
        .grid = {info->grid_size[0], info->grid_size[1], info->grid_size[2]},
    };
    if (!tsearch(flight, &flights, by_id)) {
        free(flight);
        return NULL;
    }
    apply_filters(flight, info);
    return flight;
}

static void spool_once(struct flight *flight) {
    if (flight->selected && !flight->spooled)
        spool_frame(FRAME_DISPATCH, &flight->dispatch, sizeof flight->dispatch, NULL);
    flight->spooled = true;
}

/* What the SDK hands over once a dispatch has run. `parts` are those no longer awaited then. */
struct delivery {
    unsigned parts;
    uint64_t dispatch_id, start_ns, end_ns;
    const struct sdk_sample *samples;
    size_t count;
};

static void spool_delivery(struct flight *flight, const struct delivery *delivery) {
    if (!flight->spooled) {
        flight->dispatch.start_ns = delivery->start_ns;
        flight->dispatch.end_ns = delivery->end_ns;
    }
    spool_once(flight);
    samples_spool(flight->config, &flight->dispatch, delivery->samples, delivery->count);
}

static void arrived(struct flight *flight, unsigned parts) {
    if ((flight->awaited &= ~parts)) return;
    selected_flights -= flight->selected;
    tdelete(flight, &flights, by_id);
    free(flight);
}

/* The lock is released for the writing, so that no launch waits for the disk. Being `busy` keeps
 * the flight and its config alive meanwhile, and its frames in order. */
static void deliver(const struct delivery *delivery) {
    struct flight *flight;
    pthread_mutex_lock(&flying);
    while ((flight = find(delivery->dispatch_id)) && flight->busy)
        pthread_cond_wait(&delivered, &flying);
    if (flight && (flight->config || !(delivery->parts & SAMPLES))) {
        flight->busy = true;
        busy_flights++;
        pthread_mutex_unlock(&flying);
        spool_delivery(flight, delivery);
        pthread_mutex_lock(&flying);
        flight->busy = false;
        busy_flights--;
        arrived(flight, delivery->parts);
        pthread_cond_broadcast(&delivered);
    }
    pthread_mutex_unlock(&flying);
}

static void on_enqueue(const struct event *event, const struct sdk_dispatch_info *info) {
    if (is_paused(event->thread_id, UINT64_MAX)) return;
    pthread_mutex_lock(&flying);
    struct flight *flight = request ? announce(event, info) : NULL;
    if (flight) flight->awaited = COMPLETION;
    pthread_mutex_unlock(&flying);
}

static void on_dispatch(const struct event *event) {
    const struct sdk_dispatch_data *data = event->payload;
    if (event->operation == DISPATCH_ENQUEUE && event->phase == PHASE_ENTER)
        on_enqueue(event, &data->dispatch_info);
    else if (event->operation == DISPATCH_COMPLETE)
        deliver(&(struct delivery){COMPLETION, data->dispatch_info.dispatch_id,
                                   data->start_timestamp, data->end_timestamp, NULL, 0});
}

/* This follows the enqueue callback. A dispatch that gets no config runs uncounted. */
static void on_choice(struct sdk_counting_data data, handle *config, uint64_t *user, void *unused) {
    if (forked()) return;
    pthread_mutex_lock(&flying);
    struct flight *flight = find(data.dispatch_info.dispatch_id);
    if (flight && flight->config) {
        *config = flight->config->id;
        flight->dispatch.counted = true;
        flight->awaited |= SAMPLES;
    }
    pthread_mutex_unlock(&flying);
}

/* Samples end the wait. They carry the times too, and the SDK reports no completion at all for a
 * dispatch whose time it could not get. */
static void on_samples(struct sdk_counting_data data, const struct sdk_sample *samples,
                       size_t count, uint64_t user, void *unused) {
    if (forked()) return;
    deliver(&(struct delivery){SAMPLES | COMPLETION, data.dispatch_info.dispatch_id,
                               data.start_timestamp, data.end_timestamp, samples, count});
}

int dispatches_configure(handle context) {
    return sdk_trace(context, CALLBACK_DISPATCH, NULL, 0, on_dispatch);
}

int counting_configure(struct service *service) {
    int status = sdk.create_context(&service->context);
    if (status) return status;
    return sdk.configure_callback_dispatch_counting_service(service->context, on_choice, NULL,
                                                            on_samples, NULL);
}

/* Called again within a block, once its configs exist. */
void dispatches_admit(const struct request *admitted, bool with_counters) {
    pthread_mutex_lock(&flying);
    if (!request) {
        block++;
        launches = selections.used = 0;
    }
    request = admitted;
    counting = with_counters;
    pthread_mutex_unlock(&flying);
}

static void abandon(void *node) {
    struct flight *flight = node;
    abandoned_flights += flight->selected;
    flight->dispatch.counted = false;
    spool_once(flight);
    free(flight);
}

/* Admit no more, and wait for those in flight for as long as one keeps arriving in time. */
void dispatches_drain(void) {
    pthread_mutex_lock(&flying);
    uint64_t patience_ns = request ? request->patience_ns : 0;
    request = NULL;
    struct timespec deadline = after_ns(patience_ns);
    for (uint64_t left = selected_flights; selected_flights; left = selected_flights) {
        if (pthread_cond_timedwait(&delivered, &flying, &deadline)) break;
        if (selected_flights < left) deadline = after_ns(patience_ns);
    }
    while (busy_flights) pthread_cond_wait(&delivered, &flying);
    selected_flights = abandoned_flights = 0;
    tdestroy(flights, abandon);
    flights = NULL;
    if (abandoned_flights)
        diagnose("unfinished_dispatch", abandoned_flights,
                 "A kernel had not delivered its times or samples when the capture ended");
    pthread_mutex_unlock(&flying);
}
