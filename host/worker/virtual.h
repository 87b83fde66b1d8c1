/* Virtual memory. A whole reservation counts as the session's, since a copy may span its mappings.
 * Needs the session's lock. */
#ifndef VGPU_WORKER_VIRTUAL_H
#define VGPU_WORKER_VIRTUAL_H

#include "host/worker/job.h"

/* Counts one more reference that the program must release, and charges these bytes to it. */
CUresult vgpu_physical_refer_to(struct vgpu_job *job, CUmemGenericAllocationHandle real,
                                size_t charge);

#endif
