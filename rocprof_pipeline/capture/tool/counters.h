#pragma once
#include "request.h"
#include "sdk.h"
#include "spool.h"

enum { DIMENSIONS = 6 };

struct counter {
    handle id;
    char *sdk_name;
    const char *names; /* Those that the spool gives it, with "=" between. */
    uint64_t dimension_ids[DIMENSIONS];
    bool has_dimension[DIMENSIONS];
};

struct config {
    handle id;
    struct counter *counters;
    size_t counter_count;
    uint64_t layout_id, *instance_ids; /* The layout that was last spooled. */
    size_t instance_count;
};

int configs_create(const struct request *);
void configs_free(void);
void samples_spool(struct config *, const struct dispatch *, const struct sdk_sample *, size_t);
