/* The one way from an allocation to the tenant's account; docs/quotas.md has the rules. A charge
 * stands for one piece of the driver's memory. Whatever keeps that memory alive holds a reference,
 * and the last one to go refunds it. All of this needs the session's lock. */
#ifndef VGPU_WORKER_QUOTA_LEDGER_H
#define VGPU_WORKER_QUOTA_LEDGER_H

#include <cuda.h>

#include "codec/base/ranges.h"
#include "host/common/account.h"

struct vgpu_job;
struct vgpu_session;

/* In place of a device. Any other that the tenant lacks is the driver's to refuse, and is free. */
#define VGPU_ON_HOST ((CUdevice)INT32_MIN)

/* References to charges, each at most once. All zero is an empty set. */
struct vgpu_kept {
    struct vgpu_charge **at;
    size_t count;
};

struct vgpu_charge {
    struct vgpu_range block; /* the driver's mapping, where allocations may share one; or empty */
    unsigned references;
    CUdevice device;
    bool is_managed;
    uint64_t bytes;        /* in this session's seat */
    uint64_t loan;         /* the account's key, once another session may hold it too */
    struct vgpu_kept kept; /* other memory that this keeps alive */
};

/* What is charged on a device, but for managed memory. The meter reads it without the lock. */
struct vgpu_tally {
    _Atomic uint64_t resident;
    _Atomic uint64_t peak; /* since the meter last cleared it */
};

/* All zero is an empty ledger. */
struct vgpu_ledger {
    struct vgpu_ranges blocks;
    void *loans; /* a tsearch tree of charges */
    struct vgpu_kept for_good;
    struct vgpu_ranges holds; /* see hold.h */
    uint64_t hold_serial;
    LIST_HEAD(, vgpu_pool) pools;
    LIST_HEAD(, vgpu_pending_free) frees;
    size_t free_count;
    struct vgpu_charge *graphs[VGPU_HOST_DEVICE_MAX];
    struct vgpu_tally tallies[VGPU_HOST_DEVICE_MAX];
    bool has_graph_memory;
    uint64_t library_bytes; /* each context pays for these */
};

/* Sizes are the client's, so these stop at the largest number. */
static inline uint64_t vgpu_bytes_sum(uint64_t a, uint64_t b)
{
    return a > UINT64_MAX - b ? UINT64_MAX : a + b;
}

static inline uint64_t vgpu_bytes_product(uint64_t a, uint64_t b)
{
    return b && a > UINT64_MAX / b ? UINT64_MAX : a * b;
}

static inline uint64_t vgpu_bytes_rounded(uint64_t bytes, uint64_t unit)
{
    return vgpu_bytes_sum(bytes, (unit - bytes % unit) % unit);
}

enum {
    VGPU_CHARGE_UNIT = 512 /* what the driver aligns device memory to */
};

/* A new charge, before the driver is asked for the memory. It may go away, as VGPU_AWAY does. */
CUresult vgpu_charge_open(struct vgpu_job *job, CUdevice device, uint64_t bytes,
                          struct vgpu_charge **out);

void vgpu_charge_mark_managed(struct vgpu_session *session, struct vgpu_charge *charge);

/* These two take null. */
struct vgpu_charge *vgpu_charge_share(struct vgpu_charge *charge);
void vgpu_charge_drop(struct vgpu_session *session, struct vgpu_charge *charge);

/* Each brings it to `bytes`. `try` never lowers it, and is false if that would pass the limit. */
bool vgpu_charge_try(struct vgpu_session *session, struct vgpu_charge *charge, uint64_t bytes);
void vgpu_charge_set(struct vgpu_session *session, struct vgpu_charge *charge, uint64_t bytes);

/* Once the driver has allocated `span`: makes `*charge` that of the whole mapping in which it lies,
 * which may be another. It may go away. */
CUresult vgpu_charge_place(struct vgpu_job *job, struct vgpu_window span,
                           struct vgpu_charge **charge);

/* Between sessions. The lender pays while it has a reference, and then the tenant does, until every
 * borrower has let go. A null charge has the key zero. */
CUresult vgpu_charge_lend(struct vgpu_session *session, struct vgpu_charge *charge, uint64_t *loan);
CUresult vgpu_charge_borrow(struct vgpu_session *session, uint64_t loan, struct vgpu_charge **out);

/* If it can't be noted, the charge is never refunded. */
void vgpu_kept_add(struct vgpu_kept *kept, struct vgpu_charge *charge);
void vgpu_kept_drop(struct vgpu_session *session, struct vgpu_kept *kept);

/* The account's number for the device's memory; VGPU_RESOURCES if it has none. */
unsigned vgpu_ledger_resource(const struct vgpu_session *session, CUdevice device);

#endif
