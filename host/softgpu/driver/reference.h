/* Texture and surface references. A module's is a variable that holds what is bound to it, and
 * kernels name it by its address. Callers hold the driver's lock. */
#ifndef VGPU_SOFTGPU_DRIVER_REFERENCE_H
#define VGPU_SOFTGPU_DRIVER_REFERENCE_H

#include "host/softgpu/driver/context.h"

/* False unless `address` is that of a bound reference of the context. */
bool soft_reference_view(uint64_t context_id, uint64_t address, struct soft_texels *texels);

void soft_references_unload(CUmodule module);
void soft_references_forget(uint64_t context_id);

#endif
