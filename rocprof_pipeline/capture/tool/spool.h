/* The spool, as readers/formats/spool/frames.py describes and reads it. */
#pragma once
#include "basics.h"

enum frame_kind {
    FRAME_PROCESS = 1,
    FRAME_AGENT,
    FRAME_KERNEL,
    FRAME_DISPATCH,
    FRAME_LAYOUT,
    FRAME_SAMPLES,
    FRAME_CALL,
    FRAME_COPY,
    FRAME_RANGE,
    FRAME_DIAGNOSTIC,
    FRAME_END,
    FRAME_CODE,
    FRAME_PC_SAMPLE,
};

struct dispatch {
    uint64_t dispatch_id, agent_id, queue_id, kernel_id, thread_id, correlation_id;
    uint64_t start_ns, end_ns, scratch_bytes, lds_bytes, workgroup[3], grid[3];
    uint64_t device_sample, counted;
};

/* Frames being built, to be written in one system call. Start from all zeros. */
struct frames {
    char *bytes;
    size_t used, capacity, start, count;
    bool failed;
};

void frame_begin(struct frames *, enum frame_kind, const void *words, size_t size);
void *frame_extend(struct frames *, size_t size);
void frame_append(struct frames *, const void *bytes, size_t size);
void frame_field(struct frames *, const char *text);
void frame_digits(struct frames *, uint64_t number);
void frame_fact(struct frames *, const char *name, const char *text);
void frame_number(struct frames *, const char *name, uint64_t number);
void frame_end(struct frames *);

void spool_guard_fork(void);
bool spool_open(const char *folder);
void spool_close(void);
/* These return whether the frames reached the file. The first also releases them. */
bool spool_write(struct frames *);
bool spool_frame(enum frame_kind, const void *words, size_t size, const char *text);
/* A diagnostic for the user. `code` is declared in tables/codes/capture.toml. */
__attribute__((format(printf, 3, 4))) void diagnose(const char *code, uint64_t count,
                                                    const char *format, ...);
