/* Checks, on this host's driver, the behaviour that vgpu relies on and that CUDA's headers don't
 * promise. It runs in a probe's worker, which has no session, has captured its output, and exits
 * afterwards. */
#ifndef VGPU_WORKER_ASSUMPTIONS_H
#define VGPU_WORKER_ASSUMPTIONS_H

#include "codec/base/window.h"
#include "proto/control.pb-c.h"

enum {
    VGPU_ASSUMPTION_COUNT = 11
};

struct vgpu_findings {
    Vgpu__Assumption each[VGPU_ASSUMPTION_COUNT], *list[VGPU_ASSUMPTION_COUNT];
    char details[VGPU_ASSUMPTION_COUNT][320];
};

/* Tries one device of each name, and fills in `ready`, which then points into `findings`. `window`
 * is the one that this process confines its mappings to. A failed restore leaves the driver
 * useless, so parking is tried only `for_parking`, and the rest then only as far as that needs
 * them. */
void vgpu_assumptions_check(struct vgpu_window window, bool for_parking,
                            struct vgpu_findings *findings, Vgpu__WorkerReady *ready);

#endif
