/* What every file uses. */
#pragma once
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define complain(format, ...) dprintf(STDERR_FILENO, "rocprof-pipeline: " format "\n", __VA_ARGS__)

enum { NS_PER_S = 1000000000 };

/* The SDK's clock. */
static inline uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (uint64_t)now.tv_sec * NS_PER_S + now.tv_nsec;
}

/* A deadline for pthread_cond_timedwait. */
static inline struct timespec after_ns(uint64_t wait) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    wait += now.tv_nsec;
    return (struct timespec){now.tv_sec + wait / NS_PER_S, wait % NS_PER_S};
}

/* Orders the nodes of a tsearch tree by the ID that each starts with. */
static inline int by_id(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}
