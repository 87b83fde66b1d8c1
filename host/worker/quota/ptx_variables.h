/* Adds up the global and constant variables that PTX declares. It reads tokens as an assembler
 * does, so comments, strings and spacing hide nothing. It does not evaluate constant expressions:
 * the meter (meter.h) charges for what that misses. Any thread may call this. */
#ifndef VGPU_WORKER_QUOTA_PTX_VARIABLES_H
#define VGPU_WORKER_QUOTA_PTX_VARIABLES_H

#include <stddef.h>
#include <stdint.h>

uint64_t vgpu_ptx_variable_bytes(const char *ptx, size_t size);

#endif
