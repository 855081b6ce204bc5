#pragma once
#include "request.h"
#include "sdk.h"

extern struct agent {
    struct sdk_agent stated;
    struct config *configs;
    size_t config_count;
    uint64_t turn;
    bool hidden;
    int pc_refusal; /* The status that keeps it from PC sampling. */
} *agents;
extern size_t agent_count;

void process_inspect(void);
int agents_query(void);
struct agent *agent_of(handle id);
uint64_t node_of(handle id);
bool agent_selected(const struct agent *, const struct request *);
void process_describe(const struct request *);
