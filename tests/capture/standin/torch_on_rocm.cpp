// What PyTorch's ROCm build adds to its profiler: ranges go to the older libroctx64. Here the
// operators that would launch a kernel also launch one on the stand-in SDK.
#include <cstring>

#include <torch/csrc/profiler/stubs/base.h>

extern "C" int roctxRangePushA(const char *), roctxRangePop();
extern "C" void standin_step(const char *);

using namespace torch::profiler::impl;

static struct Stubs : ProfilerStubs {
    Stubs() { registerCUDAMethods(this); }
    void rangePush(const char *name) const override {
        roctxRangePushA(name);
        if (!strncmp(name, "aten::mm,", 9)) standin_step("launch 1 2 128");
        if (!strncmp(name, "aten::clamp_min,", 16)) standin_step("launch 1 1 64");
    }
    void rangePop() const override { roctxRangePop(); }
    bool enabled() const override { return true; }
    void record(c10::DeviceIndex *, ProfilerVoidEventStub *, int64_t *) const override {}
    float elapsed(const ProfilerVoidEventStub *, const ProfilerVoidEventStub *) const override {
        return 0;
    }
    void mark(const char *) const override {}
    void onEachDevice(std::function<void(int)>) const override {}
    void synchronize() const override {}
} stubs;
