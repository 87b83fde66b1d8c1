/* Memory that other processes can map: a sealed memfd with a label after its bytes. Any thread may
 * call these, and the caller owns the descriptors that they give. */
#ifndef VGPU_SOFTGPU_DRIVER_SHARED_H
#define VGPU_SOFTGPU_DRIVER_SHARED_H

#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

enum soft_shared_kind {
    SOFT_SHARES_ALLOCATION = 1,
    SOFT_SHARES_PHYSICAL,
    SOFT_SHARES_POOL,
    SOFT_SHARES_EVENT
};

struct soft_label {
    uint64_t token; /* random */
    uint64_t size;
    uint32_t kind;
    CUdevice device;
};

/* What finds such a file from another process, while its maker keeps it open. */
struct soft_ticket {
    uint64_t token;
    int32_t pid, fd;
    uint32_t lender, unused; /* see lender.h */
};

/* Sets the label's token. The bytes start as zeros. These give -1 if they fail. */
int soft_shared_create(struct soft_label *label);
int soft_shared_open(struct soft_ticket ticket, enum soft_shared_kind kind,
                     struct soft_label *label);

/* False unless `fd` is such a file, of that kind. */
bool soft_shared_read(int fd, enum soft_shared_kind kind, struct soft_label *label);
struct soft_ticket soft_shared_ticket(int fd, enum soft_shared_kind kind);

/* Puts the file's first bytes in place of what is mapped at `base`. */
bool soft_shared_map(int fd, uint64_t base, uint64_t size);

#endif
