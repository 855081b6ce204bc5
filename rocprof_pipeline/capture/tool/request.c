/* What to capture: lines of a key, a space and a value, as capture/request.py writes them. */
#include <inttypes.h>

#include "request.h"

/* The value of the first line with `key` after the value `previous`, or from the top. */
const char *request_next(const struct request *request, const char *key, const char *previous) {
    size_t length = strlen(key);
    const char *line = previous ? strchr(previous, 0) + 1 : request->lines;
    for (; line < request->end; line = strchr(line, 0) + 1)
        if (!strncmp(line, key, length) && line[length] == ' ') return line + length + 1;
    return NULL;
}

static uint64_t number(const struct request *request, const char *key) {
    const char *value = request_next(request, key, NULL);
    return value ? strtoull(value, NULL, 10) : 0;
}

static bool parse_pattern(const struct request *request, const char *key, regex_t **pattern) {
    const char *value = request_next(request, key, NULL);
    if (!value) return true;
    *pattern = malloc(sizeof **pattern);
    if (*pattern && !regcomp(*pattern, value, REG_EXTENDED | REG_NOSUB)) return true;
    free(*pattern);
    *pattern = NULL;
    return false;
}

static bool parse_intervals(const struct request *request, const char *key, struct intervals *to) {
    for (const char *value = NULL; (value = request_next(request, key, value));) {
        void *grown = realloc(to->bounds, (to->count + 1) * sizeof *to->bounds);
        if (!grown) return false;
        to->bounds = grown;
        uint64_t *bounds = to->bounds[to->count++];
        if (sscanf(value, "%" SCNu64 " %" SCNu64, &bounds[0], &bounds[1]) != 2) return false;
    }
    return true;
}

/* No interval at all means no filter. */
bool intervals_admit(const struct intervals *intervals, uint64_t number) {
    for (size_t i = 0; i < intervals->count; i++)
        if (intervals->bounds[i][0] <= number && number <= intervals->bounds[i][1]) return true;
    return !intervals->count;
}

struct request *request_parse(const char *text) {
    struct request *request = calloc(1, sizeof *request);
    if (request && (request->lines = strdup(text))) {
        request->end = strchr(request->lines, 0);
        for (char *at = request->lines; (at = strchr(at, '\n'));) *at++ = 0;
        request->rotate_every = number(request, "rotate_every");
        request->rotate_by_kernel = number(request, "rotate_by_kernel");
        request->interval_ns = number(request, "interval_ns");
        request->patience_ns = number(request, "patience_ns");
        request->counts = request_next(request, "group", NULL);
        request->code_objects = number(request, "code_objects");
        request->pc_sampling = number(request, "pc_sampling");
        if (request_next(request, "folder", NULL) && request->rotate_every &&
            !(request->counts && request->pc_sampling) &&
            parse_pattern(request, "include", &request->include) &&
            parse_pattern(request, "exclude", &request->exclude) &&
            parse_intervals(request, "gpus", &request->gpus) &&
            parse_intervals(request, "dispatches", &request->dispatches) &&
            parse_intervals(request, "iterations", &request->iterations))
            return request;
    }
    request_free(request);
    return NULL;
}

void request_free(struct request *request) {
    if (!request) return;
    if (request->include) regfree(request->include);
    if (request->exclude) regfree(request->exclude);
    free(request->include);
    free(request->exclude);
    free(request->gpus.bounds);
    free(request->dispatches.bounds);
    free(request->iterations.bounds);
    free(request->lines);
    free(request);
}
