/* What NVML says of the tenant's devices and processes, asked as any monitor would. */
#ifndef VGPU_STUB_CLI_QUERY_H
#define VGPU_STUB_CLI_QUERY_H

#include <jansson.h>

/* The object that `vgpu smi --json` prints, with all of its text safe to show. It is the caller's.
 * Null after a failure, which has been logged. */
json_t *query_take(void);

#endif
