/* Hand-written checks, for calls that the stub answers itself or turns into others. Each starts
 * with the first context current. */
#ifndef VGPU_TESTS_MARSHALLING_SCENARIO_H
#define VGPU_TESTS_MARSHALLING_SCENARIO_H

#include <dlfcn.h>
#include <string.h>

#include "tests/marshalling/client/check.h"
#include "tests/marshalling/common/world.h"

#define SAME(found, expected)                                                                      \
    expect_same(__func__, __LINE__, #found, (uint64_t)(found), (uint64_t)(expected))

/* These are what counts a function as covered. */
#define RETURNS(call, expected)                                                                    \
    (note_covered(#call), expect_same(__func__, __LINE__, #call, call, expected))
#define SUCCEEDS(call)                                                                             \
    (note_covered(#call), expect_same(__func__, __LINE__, #call, call, CUDA_SUCCESS))

/* One that vgpu has no cause to give of its own. */
#define ERROR CUDA_ERROR_ALREADY_ACQUIRED

/* A form other than the one that cuda.h names, for calling with these parameters. */
#define FORM(symbol, ...) ((CUresult(*)(__VA_ARGS__))dlsym(RTLD_DEFAULT, symbol))

#define FIXTURE(type, index) ((type)fixture(#type, index)->client)
#define DRIVERS(type, index) (fixture(#type, index)->driver)

void expect_same(const char *scenario, int line, const char *what, uint64_t found,
                 uint64_t expected);

/* A fact of the `index`th call that was recorded, once posted calls have run. */
uint64_t arrived(unsigned index, const char *path);
uint64_t given(unsigned index, const char *path);

/* The driver's current context when the program next calls it. */
uint64_t driver_context(void);

void check_start(void);
void check_devices(void);
void check_primary_contexts(void);
void check_context_stack(void);
void check_streams(void);
void check_captures(void);
void check_kernels(void);
void check_code_attributes(void);
void check_jit_logs(void);
void check_occupancy_search(void);
void check_pinned_memory(void);
void check_registered_memory(void);
void check_pointers(void);
void check_ranges(void);
void check_batched_copies(void);
void check_pageable_boxes(void);
void check_batched_boxes(void);
void check_discards(void);
void check_decompression(void);
void check_external(void);
void check_green_contexts(void);
void check_device_graphs(void);
void check_notifications(void);
void check_loggers(void);
void check_log_dumps(void);

#endif
