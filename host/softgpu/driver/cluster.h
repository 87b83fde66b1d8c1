/* Thread block clusters. The engine takes each block for a cluster of its own, and runs no kernel
 * that could tell, so they are only checked. Callers hold the driver's lock. */
#ifndef VGPU_SOFTGPU_DRIVER_CLUSTER_H
#define VGPU_SOFTGPU_DRIVER_CLUSTER_H

#include "host/softgpu/driver/function.h"

/* What a launch or a graph's node asks for. Zeros are nothing. */
struct soft_cluster {
    uint32_t dims[3], preferred[3];
    CUclusterSchedulingPolicy policy;
};

/* Takes one of the three launch attributes that are about clusters. */
CUresult soft_cluster_set(struct soft_cluster *cluster, CUlaunchAttributeID id,
                          const CUlaunchAttributeValue *value);

/* Whether a function attribute from CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH on may be set so. */
CUresult soft_cluster_check_attribute(const struct soft_view *view, CUfunction_attribute attribute,
                                      int value);

/* The shape must have passed the checks of a plain launch. */
CUresult soft_cluster_check(const struct soft_view *view, const struct soft_shape *shape,
                            const struct soft_cluster *cluster, bool cooperative);

#endif
