/* The memory that the program has been given: of every kind, or has registered.
 * Every address that a host chose is kept from the program's own use, so an address alone says what
 * it is. Any thread may call these; they take vgpu_memory_lock. */
#ifndef VGPU_STUB_MEMORY_ADDRESS_MAP_H
#define VGPU_STUB_MEMORY_ADDRESS_MAP_H

#include "codec/base/ranges.h"
#include "stub/cuda/core/call.h"
#include "stub/cuda/memory/twin.h"

/* Also guards reservations, graph twins and remote twins. It is never held while sending. */
extern pthread_mutex_t vgpu_memory_lock;

enum vgpu_memory_kind {
    VGPU_PAGEABLE, /* the program's own */
    VGPU_ALLOCATED,
    VGPU_POOLED,
    VGPU_IMPORTED, /* from another process or API */
    VGPU_VARIABLE,
    VGPU_PINNED,
    VGPU_MANAGED,
    VGPU_REGISTERED, /* the program's own, which the host has pinned memory for */
    VGPU_BACKING,    /* the address of that memory if it differs, or of a graph twin */
    VGPU_UNSEEN,     /* on the device, if anywhere: only the driver can say */
};

/* A copy of what is known of an address. All but `kind` is zero for pageable ones, and all but that
 * and `host` for unseen ones. */
struct vgpu_place {
    enum vgpu_memory_kind kind;
    struct vgpu_window span; /* the whole allocation */
    uint64_t alias;          /* where it starts by its other address, if it has two */
    uint64_t serial;         /* tells it from a later allocation at the same address */
    uint64_t context;
    uint64_t owner; /* a variable's module or library */
    uint64_t pool;  /* for a stream-ordered allocation that may be reused: see allocate.c */
    const struct vgpu_device *pool_device; /* of one from a device's own pool */
    unsigned flags;                        /* as given when it was allocated or registered */
    bool is_graph_twin;
    bool is_read_only;       /* as it was registered */
    bool is_shared;          /* registered pages that the host shares: see shared_pages.h */
    bool is_going;           /* it is being freed, so it gets no twin any more */
    bool is_copy_only;       /* as the host made it */
    bool takes_remote_twins; /* see remote_twin.h */
    struct vgpu_host *host;
    struct vgpu_twin *twin;
};

/* Whether it is memory of the program's that any host can be given a twin of. */
static inline bool vgpu_place_is_hosted(const struct vgpu_place *place)
{
    return place->kind == VGPU_PINNED || place->kind == VGPU_REGISTERED ||
           (place->kind == VGPU_MANAGED && !place->owner) ||
           (place->kind == VGPU_BACKING && !place->is_graph_twin);
}

/* The same byte by its other address; the same address if it has only one. */
static inline uint64_t vgpu_place_alias(const struct vgpu_place *place, uint64_t address)
{
    return place->alias ? place->alias + (address - place->span.base) : address;
}

/* An address that is not known is unseen if the program says that it is `on_device`, or if it lies
 * in a host's window. */
struct vgpu_place vgpu_memory_locate(CUdeviceptr address, bool on_device);

/* As in core/route.h. */
void vgpu_route_by_address(struct vgpu_call *call, CUdeviceptr address);

/* No memory that takes remote twins lies outside this. It takes no lock. */
struct vgpu_window vgpu_memory_hosted_span(void);

/* The backing of any registered memory that overlaps the program's span. Pageable if there is none.
 */
struct vgpu_place vgpu_memory_locate_backing(struct vgpu_window span);

/* Whether it is still allocated. Unlike the rest, this needs vgpu_memory_lock. */
bool vgpu_memory_exists(const struct vgpu_place *place);

/* That host's twin at the address, or else within a page of it, if it has one that is not retired.
 * Holding the host's `sending` lock keeps it so. */
struct vgpu_twin *vgpu_memory_find_twin(CUdeviceptr address, const struct vgpu_host *host);

/* Another registered twin in that state, if any shares a page with this one, and either has the
 * program's own address. A kernel that can reach one then reaches some of the other. It needs the
 * host's `sending` lock. */
struct vgpu_twin *vgpu_memory_find_neighbour(const struct vgpu_twin *twin, bool is_mapped);

/* For flag_twin.h, with the host's `sending` lock: a new twin for a shared word, or null if all
 * have one. So before pinned memory is freed, `begin_free` stops that, and gives the twin that it
 * has. */
struct vgpu_twin *vgpu_memory_give_flag_a_twin(struct vgpu_host *host);
struct vgpu_twin *vgpu_memory_begin_free(const struct vgpu_place *place);

/* The allocation here, if it takes remote twins. This needs vgpu_memory_lock, and lasts as long.
 */
const struct vgpu_place *vgpu_memory_find_hosted(CUdeviceptr address);

/* The lowest start of such an allocation above the address, or zero. This takes the lock. */
CUdeviceptr vgpu_memory_next_hosted(CUdeviceptr address);

/* No new remote twin comes to the allocation at that address, or else to those of that context. */
void vgpu_memory_close_to_remote_twins(CUdeviceptr address, uint64_t context);

/* Records what the host has allocated, maps it if it is the program's to touch, and fills in the
 * rest of `place`. A backing comes with the program's address as its `alias`. */
CUresult vgpu_memory_add(struct vgpu_call *call, struct vgpu_place *place);

/* The same for a variable that the driver has named; stores whichever outputs are not null. */
CUresult vgpu_memory_add_variable(struct vgpu_call *call, uint64_t owner, const char *name,
                                  struct vgpu_window span, CUdeviceptr *address, size_t *size);

/* After the host has freed it; nothing if another allocation has its address by now. */
void vgpu_memory_forget(const struct vgpu_place *place);

/* Before and after the host frees all the memory of a context, module or library. */
CUresult vgpu_memory_retire_owned(struct vgpu_call *call, uint64_t owner);
void vgpu_memory_forget_owned(uint64_t owner);

#endif
