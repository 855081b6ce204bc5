/* The process and its agents, with which every spool starts. */
#include <limits.h>

#include "process.h"
#include "spool.h"

struct agent *agents;
size_t agent_count;

static char *rank, *job_id, *visible_gpus;

static char *first_set(const char *const *names) {
    for (; *names; names++)
        if (getenv(*names)) return strdup(getenv(*names));
    return NULL;
}

/* Called before the SDK or Python can change the environment under another thread's feet. */
void process_inspect(void) {
    rank = first_set((const char *[]){"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "RANK",
                                      "SLURM_PROCID", NULL});
    job_id = first_set((const char *[]){"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", NULL});
    visible_gpus = first_set((const char *[]){"ROCR_VISIBLE_DEVICES", NULL});
}

/* The SDK lists the GPUs that the runtime hides too. SDK 0.5 does not say which, so there the
 * variable is read, unless it names a GPU by anything but its number. */
static bool is_hidden(const struct sdk_agent *agent) {
    if (agent->size > sizeof *agent) return !(agent->runtime_visibility & VISIBLE_TO_HSA);
    char *at = visible_gpus;
    if (!at || !*at || at[strspn(at, "0123456789, ")]) return false;
    while (*(at += strspn(at, ", ")))
        if (strtoul(at, &at, 10) == agent->logical_node_type_id) return false;
    return true;
}

static int on_agents(int version, const struct sdk_agent **stated, size_t count, void *data) {
    agents = calloc(count + 1, sizeof *agents);
    if (!agents) return STATUS_OUT_OF_RESOURCES;
    for (agent_count = 0; agent_count < count; agent_count++) {
        struct sdk_agent *agent = &agents[agent_count].stated;
        *agent = *stated[agent_count];
        agents[agent_count].hidden = is_hidden(agent);
        agent->name = strdup(agent->name ? agent->name : "");
        agent->product_name = agent->product_name ? strdup(agent->product_name) : NULL;
        if (!agent->name) return STATUS_OUT_OF_RESOURCES;
    }
    return STATUS_OK;
}

int agents_query(void) {
    return sdk.query_available_agents(AGENT_VERSION, on_agents, sizeof(struct sdk_agent), NULL);
}

struct agent *agent_of(handle id) {
    for (size_t i = 0; i < agent_count; i++)
        if (agents[i].stated.id == id) return &agents[i];
    return NULL;
}

/* Handles differ from run to run, so the spool knows an agent by its node. */
uint64_t node_of(handle id) {
    const struct agent *agent = agent_of(id);
    return agent ? agent->stated.node_id : UINT64_MAX;
}

bool agent_selected(const struct agent *agent, const struct request *request) {
    return agent->stated.type == AGENT_GPU && !agent->hidden &&
           (!request || intervals_admit(&request->gpus, agent->stated.logical_node_type_id));
}

static void describe_command(struct frames *frames) {
    char command[1 << 12] = "";
    FILE *file = fopen("/proc/self/cmdline", "re");
    if (!file) return;
    size_t length = fread(command, 1, sizeof command - 1, file);
    fclose(file);
    for (size_t i = 0; i + 1 < length; i++)
        if (!command[i]) command[i] = ' ';
    frame_fact(frames, "command", command);
}

static void describe_agent(struct frames *frames, const struct sdk_agent *agent) {
    frame_begin(frames, FRAME_AGENT, NULL, 0);
    frame_fact(frames, "type", agent->type == AGENT_GPU ? "GPU" : "CPU");
    frame_fact(frames, "name", agent->name);
    frame_fact(frames, "product_name", agent->product_name);
    frame_number(frames, "node_id", agent->node_id);
    frame_number(frames, "logical_node_id", agent->logical_node_id);
    if (agent->type == AGENT_GPU) frame_number(frames, "gpu_index", agent->logical_node_type_id);
#define DESCRIBE(type, name) frame_number(frames, #name, agent->name);
    AGENT_NUMBERS(DESCRIBE)
    frame_end(frames);
}

void process_describe(const struct request *request) {
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    struct frames frames = {0};
    frame_begin(&frames, FRAME_PROCESS, NULL, 0);
    frame_number(&frames, "pid", getpid());
    frame_number(&frames, "start_ns", now_ns());
    frame_number(&frames, "sdk_version", sdk.version);
    frame_number(&frames, "counted", request->counts);
    frame_number(&frames, "has_code", request->code_objects);
    frame_number(&frames, "has_pc_samples", request->pc_sampling);
    frame_fact(&frames, "host", host);
    frame_fact(&frames, "rank", rank);
    frame_fact(&frames, "job_id", job_id);
    frame_fact(&frames, "run", request_next(request, "run", NULL));
    frame_fact(&frames, "pass_id", request_next(request, "pass_id", NULL));
    describe_command(&frames);
    frame_end(&frames);
    for (size_t i = 0; i < agent_count; i++) describe_agent(&frames, &agents[i].stated);
    spool_write(&frames);
}
