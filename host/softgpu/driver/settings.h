/* The VGPU_SOFT_ variables and CUDA_VISIBLE_DEVICES, read by cuInit. Only the failures' counts
 * change afterwards, under the driver's lock. */
#ifndef VGPU_SOFTGPU_DRIVER_SETTINGS_H
#define VGPU_SOFTGPU_DRIVER_SETTINGS_H

#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

#include "host/softgpu/driver/identity.h"
#include "host/softgpu/driver/model.h"
#include "host/softgpu/driver/strict.h"

enum {
    SOFT_FAILURES_MAX = 16,
};

enum soft_mode {
    SOFT_ASYNC,
    SOFT_LAZY,
    SOFT_INLINE,
};

struct soft_failure {
    char function[64];
    int64_t calls_left;
    CUresult result;
};

struct soft_settings {
    enum soft_mode mode;
    int devices;                   /* the visible ones */
    int numbers[SOFT_DEVICES_MAX]; /* theirs among all */
    int board;                     /* see slice.h; -1 for none */
    bool is_dry_run;
    unsigned strictness;
    unsigned queue_count; /* of each context, with SOFT_QUEUES */
    bool is_quiet;        /* errors go only to the driver's log */
    struct soft_model model;
    struct soft_failure failures[SOFT_FAILURES_MAX];
    unsigned failure_count;
};

extern struct soft_settings soft_settings;

static inline bool soft_is_strict(enum soft_strictness way)
{
    return soft_settings.strictness & way;
}

/* Logs a bad setting, with its remedy. */
CUresult soft_settings_load(void);

#endif
