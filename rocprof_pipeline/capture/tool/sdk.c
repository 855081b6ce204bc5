/* Calling the SDK: finding its functions, and hiding the differences between its releases. */
#include <dlfcn.h>

#include "owner.h"
#include "sdk.h"

enum { BUFFER_BYTES = 1 << 20, FLUSH_ATTEMPTS = 1000, FLUSH_PAUSE_US = 1000 };

struct sdk sdk;

static int not_available(void) { return STATUS_NOT_AVAILABLE; }

static void *find(void *library, const char *name) {
    void *function = dlsym(library, name);
    return function ? function : (void *)not_available;
}

/* A process can hold two copies of the SDK. The one that counts is the one that called us. */
bool sdk_bind(uint32_t version, const void *caller) {
    Dl_info place;
    if (!dladdr(caller, &place)) return false;
    void *library = dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    if (!library) return false;
    sdk.version = version;
    sdk.path = place.dli_fname;
#define BIND(name) sdk.name = find(library, "rocprofiler_" #name)
    BIND(query_available_agents);
    BIND(create_context);
    BIND(start_context);
    BIND(stop_context);
    BIND(create_buffer);
    BIND(flush_buffer);
    BIND(configure_buffer_tracing_service);
    BIND(configure_callback_tracing_service);
    BIND(configure_callback_dispatch_counting_service);
    BIND(configure_device_counting_service);
    BIND(sample_device_counting_service);
    BIND(query_pc_sampling_agent_configurations);
    BIND(configure_pc_sampling_service);
    BIND(iterate_agent_supported_counters);
    BIND(query_counter_info);
    BIND(iterate_counter_dimensions);
    BIND(load_counter_definition);
    BIND(at_intercept_table_registration);
    BIND(query_record_counter_id);
    BIND(query_record_dimension_position);
    BIND(query_buffer_tracing_kind_operation_name);
    BIND(iterate_callback_tracing_kind_operation_args);
    BIND(create_counter_config);
    if (version < SDK_1)
        sdk.create_counter_config = find(library, "rocprofiler_create_profile_config");
    sdk.get_status_name = dlsym(library, "rocprofiler_get_status_name");
    sdk.demangle = dlsym(library, "__cxa_demangle"); /* The SDK brings the C++ runtime along. */
    return true;
}

const char *sdk_status_name(int status) {
    const char *name = sdk.get_status_name ? sdk.get_status_name(status) : NULL;
    return name ? name : "an unknown status";
}

/* A forked child is ignored until it loads code of its own. */
static bool is_heard(uint32_t kind) { return kind == CALLBACK_CODE_OBJECT || !forked(); }

#define EVENT(from, parent)                                                                       \
    &(struct event){from.thread_id, from.correlation_id[0], parent, from.kind, from.operation,    \
                    from.phase,     from.payload,           kept,   &from}

static void on_record_0(struct sdk_callback_0 record, uint64_t *kept, event_callback *callback) {
    if (is_heard(record.kind)) callback(EVENT(record, 0));
}

static void on_record_1(struct sdk_callback_1 record, uint64_t *kept, event_callback *callback) {
    if (is_heard(record.kind)) callback(EVENT(record, record.correlation_id[2]));
}

int sdk_trace(handle context, int kind, const int32_t *operations, size_t count,
              event_callback *callback) {
    void (*adapter)(void) = (void (*)(void))on_record_1;
    if (sdk.version < SDK_1) adapter = (void (*)(void))on_record_0;
    return sdk.configure_callback_tracing_service(context, kind, operations, count, adapter,
                                                  (void *)callback);
}

/* Pointers are not followed: by the exit phase, the call may have freed what they point to. */
void sdk_arguments(const struct event *event, argument_callback *callback, void *data) {
#define ITERATE(layout)                                                                           \
    ((int (*)(layout, argument_callback *, int32_t, void *))                                      \
         sdk.iterate_callback_tracing_kind_operation_args)(*(const layout *)event->record,        \
                                                           callback, 0, data)
    if (sdk.version < SDK_1)
        ITERATE(struct sdk_callback_0);
    else
        ITERATE(struct sdk_callback_1);
}

/* An API payload starts with its size and ends with the return value: a word, or three for HIP. */
uint64_t sdk_returned(const struct event *event) {
    const uint64_t *words = event->payload;
    size_t count = words ? words[0] / sizeof *words : 0, width = event->kind == KIND_HIP ? 3 : 1;
    return count > width ? words[count - width] : 0;
}

int sdk_create_buffered(struct service *service, buffer_callback *callback) {
    int status = sdk.create_context(&service->context);
    if (status != STATUS_OK) return status;
    return sdk.create_buffer(service->context, BUFFER_BYTES, BUFFER_BYTES / 2, BUFFER_LOSSLESS,
                             callback, NULL, &service->buffer);
}

void sdk_flush(const struct service *service) {
    for (int attempt = 0; service->buffer && attempt < FLUSH_ATTEMPTS; attempt++) {
        if (sdk.flush_buffer(service->buffer) != STATUS_BUFFER_BUSY) return;
        usleep(FLUSH_PAUSE_US);
    }
}

/* The status is of no use: a context that is already stopped counts as not found. */
void sdk_stop(const struct service *service) {
    if (service->context) sdk.stop_context(service->context);
    sdk_flush(service);
}
