/* The undocumented tables that NVIDIA's runtime and libraries ask the driver for. Each is answered
 * here from the public API; see docs/compatibility.md. Any thread may call this, at any time. */
#ifndef VGPU_STUB_PRIVATE_TABLES_H
#define VGPU_STUB_PRIVATE_TABLES_H

#include <cuda.h>

/* Null, with a line in the log, for one that is not known. */
const void *vgpu_private_table(const CUuuid *id);

#endif
