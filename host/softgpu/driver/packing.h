/* For SOFT_PACKING: small managed allocations that share pages. Any thread may call these. */
#ifndef VGPU_SOFTGPU_DRIVER_PACKING_H
#define VGPU_SOFTGPU_DRIVER_PACKING_H

#include <stdint.h>

/* The lowest free address that is a multiple of 512, with the bytes that were last there. Zero if
 * the size is not small, or there is no room. */
uint64_t soft_packing_take(uint64_t size);
void soft_packing_give_back(uint64_t address, uint64_t size);

#endif
