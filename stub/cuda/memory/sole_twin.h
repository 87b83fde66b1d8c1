/* Keeps kernels from sharing the program's memory through two twins. Each twin would be right in
 * stream order, but two kernels that signal each other there could see a flag before its data. That
 * needs the same shared pages to be registered twice, by two processes or at two addresses.
 *
 * A twin claims its pages by binding an abstract socket that is named for where they start. So a
 * claim ends with its process, and is seen throughout the network namespace. Any thread may call
 * this. */
#ifndef VGPU_STUB_MEMORY_SOLE_TWIN_H
#define VGPU_STUB_MEMORY_SOLE_TWIN_H

#include "stub/cuda/memory/twin.h"

/* For a twin that kernels may write. The claim lasts as long as the twin. */
CUresult vgpu_twin_claim(struct vgpu_twin *twin);

/* Accepts null. */
struct vgpu_page_claim;
void vgpu_page_claim_release(struct vgpu_page_claim *claim);

/* In a forked child, whose copies of the sockets would keep its parent's claims. */
void vgpu_page_claims_abandon(void);

#endif
