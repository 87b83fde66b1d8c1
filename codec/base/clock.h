/* Monotonic time in nanoseconds. A deadline is a reading of this clock. */
#ifndef VGPU_BASE_CLOCK_H
#define VGPU_BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

#define VGPU_MICROSECOND INT64_C(1000)
#define VGPU_MILLISECOND INT64_C(1000000)
#define VGPU_SECOND INT64_C(1000000000)
#define VGPU_NEVER INT64_MAX

static inline int64_t vgpu_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * VGPU_SECOND + now.tv_nsec;
}

#endif
