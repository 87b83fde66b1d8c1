/* Pages of the worker's own that devices can use. Unlike those of cuMemHostAlloc they outlive their
 * context, so a thread can read them with no call to the driver and whatever becomes of that. */
#ifndef VGPU_WORKER_CORE_HOST_PAGES_H
#define VGPU_WORKER_CORE_HOST_PAGES_H

#include <cuda.h>

/* Registers whole pages in the current context, where a device knows them by the same address.
 * These two may block. `create` gives zeros. */
CUresult vgpu_host_pages_register(void *pages, size_t size);
CUresult vgpu_host_pages_create(size_t size, void **pages);

/* Once they have been unregistered, or their context has gone. Null is nothing. */
void vgpu_host_pages_destroy(void *pages, size_t size);

size_t vgpu_whole_pages(size_t size);

#endif
