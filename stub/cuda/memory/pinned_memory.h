/* Pinned memory on a host: the program's own, and the backing of its registered memory and graph
 * twins. */
#ifndef VGPU_STUB_MEMORY_PINNED_MEMORY_H
#define VGPU_STUB_MEMORY_PINNED_MEMORY_H

#include "stub/cuda/core/hooks.h"
#include "stub/cuda/memory/address_map.h"
#include "stub/cuda/memory/own_pages.h"

/* `place` comes with its kind, its size, and for a backing the program's address as its alias.
 * Only one thread at a time may `register`. */
CUresult vgpu_pinned_allocate(struct vgpu_call *call, struct vgpu_place *place, unsigned flags);
CUresult vgpu_pinned_register(struct vgpu_call *call, struct vgpu_place *place);
CUresult vgpu_pinned_release(struct vgpu_call *call, const struct vgpu_place *place);

/* Evaluates a step that may pin memory for the program. With several hosts it may wait and try
 * again, as multihost/transfer_relay.h describes, so the caller must hold no `sending` lock. */
#define VGPU_PINNING(call, result, step)                                                           \
    do {                                                                                           \
        if (vgpu_has_several_hosts())                                                              \
            vgpu_hooks.begin_pinning(call);                                                        \
        do                                                                                         \
            (result) = (step);                                                                     \
        while (vgpu_has_several_hosts() && vgpu_hooks.retry_pinning((call), &(result)));           \
    } while (0)

#endif
