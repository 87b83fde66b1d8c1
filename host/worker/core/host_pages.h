/* Pinned pages for the worker's own use. Unlike those of cuMemHostAlloc they outlive their context,
 * so a thread can read them without calling the driver, whatever happens to the context. Any thread
 * may call these. */
#ifndef VGPU_WORKER_CORE_HOST_PAGES_H
#define VGPU_WORKER_CORE_HOST_PAGES_H

#include <cuda.h>
#include <stdbool.h>

/* Registers whole pages in the current context, at the same address on the device. May block. */
CUresult vgpu_host_pages_register(void *pages, size_t size);

/* Maps zeroed pages and registers them. May block. */
CUresult vgpu_host_pages_create(size_t size, void **pages);

/* Call it once they are unregistered, or their context is destroyed. Accepts null. */
void vgpu_host_pages_destroy(void *pages, size_t size);

/* Whether the address lies in pages from `create`. The driver can't tell these from the program's
 * own allocations, and the program must not be able to copy to or from them. */
bool vgpu_host_pages_contain(CUdeviceptr address);

/* Rounds up. */
size_t vgpu_whole_pages(size_t size);

#endif
