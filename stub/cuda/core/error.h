/* The names of CUDA's errors. Any thread may call this, at any time. */
#ifndef VGPU_STUB_CORE_ERROR_H
#define VGPU_STUB_CORE_ERROR_H

#include <cuda.h>

/* Never null. */
const char *vgpu_error_name(CUresult error);

#endif
