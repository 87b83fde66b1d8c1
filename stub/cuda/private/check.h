/* The answer to the runtime's check that its driver is valid, by the scheme that ZLUDA published.
 * It depends on the client's process, so the host's driver can't give it. */
#ifndef VGPU_STUB_PRIVATE_CHECK_H
#define VGPU_STUB_PRIVATE_CHECK_H

#include <stdint.h>

/* Where the runtime found the things that it checks. */
struct vgpu_check_addresses {
    const void *runtime_table, *check_table, *check_function;
};

void vgpu_check_answer(unsigned version, uint64_t seconds, struct vgpu_check_addresses addresses,
                       uint64_t out[2]);

#endif
