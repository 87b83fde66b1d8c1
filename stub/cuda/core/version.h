/* The driver version that the program sees: the lowest of vgpu's and its hosts'. NVIDIA's runtime
 * asks before cuInit and expects no change, so the first answer stands. Any thread may call these.
 */
#ifndef VGPU_STUB_CUDA_CORE_VERSION_H
#define VGPU_STUB_CUDA_CORE_VERSION_H

#include <stdbool.h>

#include "codec/base/status.h"

/* Before cuInit, the first call asks the hosts. */
int vgpu_version(void);

/* Whether cuGetProcAddress may answer for that version. */
bool vgpu_version_admits(int wanted);

/* For cuInit: what a session's host has. */
void vgpu_version_note_host(const char *host, int version);

/* For cuInit, which need not wait again for a host that has only just kept the program waiting. */
VGPU_MUST_CHECK vgpu_status vgpu_version_recall_timeout(struct vgpu_error *error);

#endif
