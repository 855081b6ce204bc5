/* Takes the ROCTx ranges of libraries that are loaded after it, and hands them to the tool.
 *
 * PyTorch links the older libroctx64, which the SDK never hears, and its wheels lack the newer one.
 * This is a library of its own because it must be loaded globally, where the tool's
 * rocprofiler_configure would take the place of PyTorch's. */

static void (*push)(const char *message), (*pop)(void);
static _Thread_local int depth;

void rocprof_pipeline_connect(void (*to_push)(const char *), void (*to_pop)(void)) {
    push = to_push;
    pop = to_pop;
}

int roctxRangePushA(const char *message) {
    if (push) push(message);
    return depth++;
}

int roctxRangePop(void) {
    if (!depth) return -1;
    if (pop) pop();
    return --depth;
}
