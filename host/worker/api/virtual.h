/* Virtual memory. A whole reservation counts as the session's, since a copy may span its mappings.
 * Needs the session's lock. */
#ifndef VGPU_WORKER_API_VIRTUAL_H
#define VGPU_WORKER_API_VIRTUAL_H

#include "host/worker/core/job.h"
#include "host/worker/quota/ledger.h"

/* After the driver's call, whose result this is: counts one more reference that the program must
 * release. Takes over the charge, which may be null. */
CUresult vgpu_physical_refer_to(struct vgpu_job *job, CUresult result,
                                CUmemGenericAllocationHandle real, struct vgpu_charge *charge);

/* Null if it has no charge. */
struct vgpu_charge *vgpu_physical_charge(struct vgpu_job *job, CUmemGenericAllocationHandle real);

/* Refuses memory on the host and managed pools, which no quota would cover. */
CUresult vgpu_check_on_device(const CUmemLocation *location, CUmemAllocationType type);

#endif
