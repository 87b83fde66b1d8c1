/* Questions about what a CUDA driver does where its documentation is silent. Each runs in a process
 * of its own, frees nothing, and prints its answer as one line. An answer is never wrong, and holds
 * nothing that changes from run to run, so that two drivers' can be compared. */
#ifndef VGPU_TESTS_GPU_CHECK_QUESTION_H
#define VGPU_TESTS_GPU_CHECK_QUESTION_H

#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIB ((size_t)1 << 20)
#define PREAMBLE ".version 7.0\n.target sm_75\n.address_size 64\n"
#define ON_DEVICE ((CUmemLocation){CU_MEM_LOCATION_TYPE_DEVICE, 0})

enum question_flags {
    BARE = 1,  /* it starts the driver itself */
    ALONE = 2, /* other processes on the device would change its answer */
};

struct question {
    const char *topic, *name, *text;
    unsigned flags;
    void (*ask)(const void *detail);
    const void *detail;
};

void add_question(struct question question);

#define QUESTION_WITH(flags, topic, name, text)                                                    \
    static void topic##_##name(const void *detail);                                                \
    __attribute__((constructor)) static void add_##topic##_##name(void)                            \
    {                                                                                              \
        add_question((struct question){#topic, #name, text, flags, topic##_##name, NULL});         \
    }                                                                                              \
    static void topic##_##name(__attribute__((unused)) const void *detail)
#define QUESTION(topic, name, text) QUESTION_WITH(0, topic, name, text)

/* Adds a part to the answer. */
__attribute__((format(printf, 1, 2))) void say(const char *format, ...);
const char *name_of(CUresult result);
const char *yes_or_no(bool is_so);
#define TELL(label, call) say("%s: %s", label, name_of(call))

/* For a step on the way to the question. If it fails, that is the answer. */
void need(CUresult result, const char *call);
#define NEED(call) need((call), #call)

/* Makes device 0's primary context current, and loads `put`. */
void start(void);
extern CUcontext context;

/* A kernel that stores its second argument at its first. */
extern const char PUT[];
extern CUfunction put;
CUresult launch(CUfunction kernel, CUstream stream, const volatile void *word, uint32_t value);

/* The kernel `k` of a new module. */
CUfunction compile(const char *text);
int attribute(CUdevice_attribute which);
CUstream new_stream(void);
CUevent new_event(void);
CUcontext new_context(void); /* which is left current */
CUdeviceptr device_memory(size_t size);
void *pinned(size_t size);   /* zeros */
void *ordinary(size_t size); /* zeros, in whole pages */
CUarray new_array(unsigned flags);
CUmemGenericAllocationHandle new_physical(size_t size, CUmemAllocationHandleType shared_as);
CUdeviceptr map_physical(CUmemGenericAllocationHandle physical, size_t size);
void pause_ms(unsigned milliseconds);

/* hold.c: work that keeps a stream busy until it is released, or else for HOLD_MS. A call that
 * returns only after that has waited for it. A process can have one hold. */
enum hold {
    BY_KERNEL,
    BY_HOST_FUNCTION,
    BY_VALUE,
};

enum {
    HOLD_MS = 1500
};

void hold(CUstream stream, enum hold kind);
bool is_held(void);
void release(void);

/* Says whether the call before it waited for the hold, with its result if that is an error. */
void say_if_waited(CUresult result);

#endif
