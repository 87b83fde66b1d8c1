/* The tests' own process is the client: it is linked with both of vgpu's libraries. */
#ifndef VGPU_TESTS_NVML_RIG_H
#define VGPU_TESTS_NVML_RIG_H

#include "proto/monitor.h"
#include "tests/e2e/harness/host.h"

#define MIB (UINT64_C(1) << 20)
#define QUOTA (2048 * MIB)
#define STUB built("lib/vgpu/libnvidia-ml.so.1")
#define STAND_IN built("tests/nvml/libnvidia-ml.so.1")

#define RETURNS(expected, call)                                                                    \
    do {                                                                                           \
        int result_ = (int)(call);                                                                 \
        cr_assert_eq(result_, (int)(expected), "%s returned %d", #call, result_);                  \
    } while (0)
#define OK(call) RETURNS(0, call)

/* A host with three software devices, of which TENANT has the third and the first, with QUOTA on
 * each. This process's settings lead to it. */
struct host *rig_start(void);

/* The same, with the stand-in as its NVML. */
struct host *rig_start_stand_in(void);

/* The path of the credentials of a second tenant, which has every device and no quota. */
const char *rig_add_other(const struct host *host);

/* Gives this process a context and that much memory on the device. */
void rig_hold(int ordinal, size_t bytes);

nvmlDevice_t device_at(unsigned index);

#endif
