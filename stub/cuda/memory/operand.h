/* The memory that a copy or a set reads or writes, and what must be said to the host around the
 * call itself for that memory to be in stream order. */
#ifndef VGPU_STUB_MEMORY_OPERAND_H
#define VGPU_STUB_MEMORY_OPERAND_H

#include "stub/cuda/memory/address_map.h"

struct vgpu_operand {
    struct vgpu_rows rows;   /* at the address that the host knows them by */
    uint64_t depth, slice;   /* how many times they repeat, and how far apart */
    struct vgpu_place place; /* unseen for an array */
    uint64_t context;        /* the one that the program named, else the memory's own; or zero */
    void *bytes;             /* their start as the program named it */
};

/* These refuse what runs past the end of a known allocation. See vgpu_memory_locate. */
CUresult vgpu_operand_init(struct vgpu_operand *operand, struct vgpu_rows rows, bool on_device);
CUresult vgpu_operand_init_memcpy3d(struct vgpu_operand *operand, const vgpuMemcpy3d *copy3d,
                                    const vgpuMemcpy3dSide *side);

/* For work that a graph will do later, and again: host memory becomes tracked, and pageable memory
 * gets a graph twin. */
CUresult vgpu_operand_keep(struct vgpu_call *call, struct vgpu_operand *operand);

/* How far the host's address lies from the program's, modulo 2^64. */
static inline uint64_t vgpu_operand_shift(const struct vgpu_operand *operand)
{
    return operand->rows.address - (uintptr_t)operand->bytes;
}

static inline bool vgpu_operand_is_on_host(const struct vgpu_operand *operand)
{
    enum vgpu_memory_kind kind = operand->place.kind;
    return kind == VGPU_PAGEABLE || kind == VGPU_PINNED || kind == VGPU_REGISTERED;
}

/* Only the driver can say whether such memory exists, so the message must wait. `source` may be
 * null. */
static inline bool vgpu_operands_are_unseen(const struct vgpu_operand *target,
                                            const struct vgpu_operand *source)
{
    return target->place.kind == VGPU_UNSEEN || (source && source->place.kind == VGPU_UNSEEN);
}

/* Before a copy that is not captured. If it is to wait for its stream and then move pageable bytes,
 * this first waits for a callback or a graph that may still write them. A source with a
 * twin may become a late read (late_read.h). */
CUresult vgpu_operands_await_writers(struct vgpu_call *call, const struct vgpu_operand *target,
                                     const struct vgpu_operand *source, CUstream stream);
/* Before the message that does the work; `source` is null for a set. If this succeeds and the
 * target has a twin, `after` is due. */
CUresult vgpu_operands_before(struct vgpu_call *call, const struct vgpu_operand *target,
                              const struct vgpu_operand *source, CUstream stream);

/* After it, with its result. The blocking forms wait here if either is pinned or a twin, or if they
 * copy device memory of another context. */
CUresult vgpu_operands_after(struct vgpu_call *call, const struct vgpu_operand *target,
                             const struct vgpu_operand *source, CUstream stream, CUresult result);

#endif
