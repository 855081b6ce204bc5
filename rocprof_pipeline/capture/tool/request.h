#pragma once
#include <regex.h>
#include "basics.h"

struct intervals {
    size_t count;
    uint64_t (*bounds)[2];
};

struct request {
    char *lines, *end;
    regex_t *include, *exclude;
    struct intervals gpus, dispatches, iterations;
    uint64_t rotate_every, rotate_by_kernel, interval_ns, patience_ns;
    bool counts, code_objects, pc_sampling;
};

struct request *request_parse(const char *text);
void request_free(struct request *);
const char *request_next(const struct request *, const char *key, const char *previous);
bool intervals_admit(const struct intervals *, uint64_t number);
