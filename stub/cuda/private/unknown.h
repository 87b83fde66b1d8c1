/* What a library gets when it asks for a private table or slot that nobody here has seen. It may
 * well crash next, so each is named in a warning, once. Any thread may call these. */
#ifndef VGPU_STUB_PRIVATE_UNKNOWN_H
#define VGPU_STUB_PRIVATE_UNKNOWN_H

#include <stddef.h>

enum {
    VGPU_TABLE_MAX = 10,
    VGPU_SLOT_MAX = 100,
    VGPU_TABLE_ID_BYTES = 33, /* as text */
};

void vgpu_unknown_table(const char *id);

/* A function that names this slot, and returns CUDA_ERROR_NOT_SUPPORTED. `id` must last. */
const void *vgpu_unknown_slot(size_t table, const char *id, size_t slot);

#endif
