/* The session's record of the memory that it is charged for, and its only way to the tenant's
 * account. docs/quotas.md has the rules. A charge stands for one piece of the driver's memory.
 * Whatever keeps that memory alive holds a reference to the charge, and dropping the last reference
 * refunds it. Nothing here calls the driver or waits; quota.h does. It all needs the session's
 * lock, except where a comment says otherwise. */
#ifndef VGPU_WORKER_QUOTA_LEDGER_H
#define VGPU_WORKER_QUOTA_LEDGER_H

#include "codec/base/ranges.h"
#include "host/worker/core/bytes.h"
#include "host/worker/core/session.h"

/* In place of a device, for pinned memory. A device that the tenant lacks is not charged, since the
 * driver will refuse it. */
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

/* What is charged on a device, not counting managed memory. The meter reads it without the lock. */
struct vgpu_tally {
    _Atomic uint64_t resident;
    _Atomic uint64_t peak; /* since the meter last cleared it */
};

/* All zero, but for its mutexes, is an empty ledger. */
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

    /* For grant.h. `wanted` is what the seat would hold with the device's latest charge, if that
     * lacked only a grant. */
    uint64_t wanted[VGPU_HOST_DEVICE_MAX];
    bool has_allocated; /* more than contexts and code */
    bool doubts_grant;  /* the next charge is to ask, whatever was granted */
    bool is_queued;
    uint32_t queued_request;
    pthread_mutex_t asking,
        querying; /* held until the daemon answers, without the session's lock */
};

enum {
    VGPU_CHARGE_UNIT = 512 /* what the driver aligns device memory to */
};

/* The next five read only the account, and need no lock. They take a device or VGPU_ON_HOST. */

/* The account's index for that memory, or VGPU_RESOURCES if it has none. */
unsigned vgpu_ledger_resource(const struct vgpu_session *session, CUdevice device);
uint64_t vgpu_ledger_limit(const struct vgpu_session *session, CUdevice device);
/* What all of the tenant's sessions hold. */
uint64_t vgpu_ledger_held(const struct vgpu_session *session, CUdevice device);
/* True after the limit was lowered below what the tenant holds. */
bool vgpu_ledger_is_over_limit(const struct vgpu_session *session, CUdevice device);
/* Whether any device has a limit, or the daemon's ledger is enforced. If not, the worker skips some
 * bookkeeping. */
bool vgpu_ledger_has_limit(const struct vgpu_session *session);

/* Whether it would wait its turn at a full device; and whether charges must lie within grants. */
bool vgpu_ledger_may_queue(const struct vgpu_session *session);
bool vgpu_ledger_needs_grants(const struct vgpu_session *session);

/* For the record of usage, after an allocation that the driver has made. */
void vgpu_ledger_note_peak(const struct vgpu_session *session);

/* Clears it. Zero for VGPU_ON_HOST. */
uint64_t vgpu_ledger_take_wanted(struct vgpu_session *session, CUdevice device);

/* A charge of no bytes, with one reference. Null if there is no memory. */
struct vgpu_charge *vgpu_charge_create(CUdevice device);

/* Add and drop a reference. Both accept null. */
struct vgpu_charge *vgpu_charge_share(struct vgpu_charge *charge);
void vgpu_charge_drop(struct vgpu_session *session, struct vgpu_charge *charge);

/* Raises it to at least `bytes`. False, with nothing changed, if that would pass the limit or the
 * grant. */
bool vgpu_charge_try(struct vgpu_session *session, struct vgpu_charge *charge, uint64_t bytes);

/* Sets it to `bytes`, whatever the limit. */
void vgpu_charge_set(struct vgpu_session *session, struct vgpu_charge *charge, uint64_t bytes);

void vgpu_charge_mark_managed(struct vgpu_session *session, struct vgpu_charge *charge);

/* The driver packs small allocations into one block, which is charged once. Takes over a new
 * charge, and returns a reference to the block's: the same one, unless the block
 * had one already. */
struct vgpu_charge *vgpu_charge_merge(struct vgpu_session *session, struct vgpu_charge *charge,
                                      struct vgpu_window block);

/* For memory that several sessions use. The lender pays while it has a reference. After that the
 * tenant pays, until every borrower has dropped its own. The loan of a null charge is zero. */
CUresult vgpu_charge_lend(struct vgpu_session *session, struct vgpu_charge *charge, uint64_t *loan);
CUresult vgpu_charge_borrow(struct vgpu_session *session, uint64_t loan, struct vgpu_charge **out);

/* If `add` runs out of memory, the charge is never refunded. */
void vgpu_kept_add(struct vgpu_kept *kept, struct vgpu_charge *charge);
void vgpu_kept_drop(struct vgpu_session *session, struct vgpu_kept *kept);

#endif
