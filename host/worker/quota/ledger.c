#include "host/worker/quota/ledger.h"

#include <search.h>
#include <stdlib.h>

#include "codec/base/log.h"

unsigned vgpu_ledger_resource(const struct vgpu_session *session, CUdevice device)
{
    if (device == VGPU_ON_HOST)
        return VGPU_HOST_MEMORY;
    return device >= 0 && (size_t)device < session->tenancy.device_count
               ? session->tenancy.devices[device].ordinal
               : VGPU_RESOURCES;
}

uint64_t vgpu_ledger_limit(const struct vgpu_session *session, CUdevice device)
{
    unsigned resource = vgpu_ledger_resource(session, device);
    return resource < VGPU_RESOURCES ? session->tenancy.account->limits[resource] : VGPU_UNLIMITED;
}

uint64_t vgpu_ledger_held(const struct vgpu_session *session, CUdevice device)
{
    unsigned resource = vgpu_ledger_resource(session, device);
    return resource < VGPU_RESOURCES ? vgpu_account_held(session->tenancy.account, resource) : 0;
}

bool vgpu_ledger_is_over_limit(const struct vgpu_session *session, CUdevice device)
{
    uint64_t limit = vgpu_ledger_limit(session, device);
    return limit != VGPU_UNLIMITED && vgpu_ledger_held(session, device) > limit;
}

bool vgpu_ledger_has_limit(const struct vgpu_session *session)
{
    for (CUdevice device = 0; (size_t)device < session->tenancy.device_count; device++) {
        if (vgpu_ledger_limit(session, device) != VGPU_UNLIMITED)
            return true;
    }
    return session->tenancy.seat->room.is_enforced;
}

bool vgpu_ledger_may_queue(const struct vgpu_session *session)
{
    return session->tenancy.seat->room.may_queue && !session->ledger->has_allocated;
}

bool vgpu_ledger_needs_grants(const struct vgpu_session *session)
{
    return session->tenancy.seat->room.is_enforced || vgpu_ledger_may_queue(session);
}

static void tally(struct vgpu_session *session, const struct vgpu_charge *charge, uint64_t bytes)
{
    if (charge->is_managed)
        session->tenancy.seat->managed += bytes - charge->bytes;
    if (charge->is_managed || vgpu_ledger_resource(session, charge->device) >= VGPU_HOST_MEMORY)
        return;
    struct vgpu_tally *tally = &session->ledger->tallies[charge->device];
    tally->resident += bytes - charge->bytes;
    uint64_t resident = tally->resident;
    if (resident > tally->peak)
        tally->peak = resident;
}

void vgpu_charge_mark_managed(struct vgpu_session *session, struct vgpu_charge *charge)
{
    tally(session, charge, 0);
    charge->is_managed = true;
    session->tenancy.seat->managed += charge->bytes;
}

void vgpu_ledger_note_peak(const struct vgpu_session *session)
{
    const struct vgpu_tenancy *tenancy = &session->tenancy;
    uint64_t held = 0;
    for (size_t i = 0; i < tenancy->device_count; i++)
        held += tenancy->seat->held[tenancy->devices[i].ordinal];
    if (held > tenancy->seat->peak_bytes)
        tenancy->seat->peak_bytes = held;
}

static void note_bytes(struct vgpu_session *session, struct vgpu_charge *charge, uint64_t bytes)
{
    tally(session, charge, bytes);
    charge->bytes = bytes;
    if (charge->loan)
        vgpu_loan_resize(session->tenancy.account, charge->loan, bytes);
}

static bool is_granted(const struct vgpu_session *session, unsigned resource, uint64_t total)
{
    return !vgpu_ledger_needs_grants(session) ||
           (total <= session->tenancy.seat->room.granted[resource] &&
            !session->ledger->doubts_grant);
}

/* Partner: vgpu_occupant_trim. The first look spares the daemon the sight of a charge that is about
 * to be undone. Nobody is parked for one that the quota would refuse. */
static bool charge_device(struct vgpu_session *session, CUdevice device, unsigned resource,
                          uint64_t bytes)
{
    struct vgpu_account *account = session->tenancy.account;
    struct vgpu_seat *seat = session->tenancy.seat;
    uint64_t *wanted = &session->ledger->wanted[device];
    uint64_t total = vgpu_bytes_sum(seat->held[resource], bytes);
    *wanted = 0;
    if (!is_granted(session, resource, total)) {
        if (vgpu_bytes_sum(vgpu_account_held(account, resource), bytes) <=
            account->limits[resource])
            *wanted = total;
        return false;
    }
    if (!vgpu_account_charge(account, seat, resource, bytes))
        return false;
    if (is_granted(session, resource, total))
        return true;
    vgpu_seat_correct(seat, resource, bytes, 0);
    *wanted = total;
    return false;
}

uint64_t vgpu_ledger_take_wanted(struct vgpu_session *session, CUdevice device)
{
    if (vgpu_ledger_resource(session, device) >= VGPU_HOST_MEMORY)
        return 0;
    uint64_t wanted = session->ledger->wanted[device];
    session->ledger->wanted[device] = 0;
    return wanted;
}

bool vgpu_charge_try(struct vgpu_session *session, struct vgpu_charge *charge, uint64_t bytes)
{
    unsigned resource = vgpu_ledger_resource(session, charge->device);
    if (bytes <= charge->bytes || resource == VGPU_RESOURCES)
        return true;
    uint64_t more = bytes - charge->bytes;
    if (resource == VGPU_HOST_MEMORY
            ? !vgpu_account_charge(session->tenancy.account, session->tenancy.seat, resource, more)
            : !charge_device(session, charge->device, resource, more))
        return false;
    note_bytes(session, charge, bytes);
    return true;
}

void vgpu_charge_set(struct vgpu_session *session, struct vgpu_charge *charge, uint64_t bytes)
{
    unsigned resource = vgpu_ledger_resource(session, charge->device);
    if (bytes == charge->bytes || resource == VGPU_RESOURCES)
        return;
    vgpu_seat_correct(session->tenancy.seat, resource, charge->bytes, bytes);
    note_bytes(session, charge, bytes);
}

struct vgpu_charge *vgpu_charge_create(CUdevice device)
{
    struct vgpu_charge *charge = malloc(sizeof *charge);
    if (charge)
        *charge = (struct vgpu_charge){.references = 1, .device = device};
    return charge;
}

struct vgpu_charge *vgpu_charge_share(struct vgpu_charge *charge)
{
    if (charge)
        charge->references++;
    return charge;
}

static int by_loan(const void *left, const void *right)
{
    const struct vgpu_charge *a = left, *b = right;
    return (a->loan > b->loan) - (a->loan < b->loan);
}

static void unplace(struct vgpu_ledger *ledger, struct vgpu_charge *charge)
{
    if (charge->block.span.size)
        vgpu_ranges_remove(&ledger->blocks, &charge->block);
    charge->block.span.size = 0;
}

static void end_loan(struct vgpu_session *session, struct vgpu_charge *charge)
{
    tdelete(charge, &session->ledger->loans, by_loan);
    vgpu_loan_leave(session->tenancy.account, session->tenancy.seat, charge->loan);
    charge->loan = 0;
}

void vgpu_charge_drop(struct vgpu_session *session, struct vgpu_charge *charge)
{
    if (!charge || --charge->references)
        return;
    if (charge->loan)
        end_loan(session, charge);
    vgpu_charge_set(session, charge, 0);
    unplace(session->ledger, charge);
    vgpu_kept_drop(session, &charge->kept);
    free(charge);
}

struct vgpu_charge *vgpu_charge_merge(struct vgpu_session *session, struct vgpu_charge *charge,
                                      struct vgpu_window block)
{
    struct vgpu_ledger *ledger = session->ledger;
    struct vgpu_charge *known;
    /* One of another shape is being freed by a thread that has not returned from the driver yet. */
    while ((known = vgpu_ranges_find(&ledger->blocks, block)) &&
           (known->block.span.base != block.base || known->block.span.size != block.size ||
            known->device != charge->device))
        unplace(ledger, known);
    if (known) {
        vgpu_charge_share(known);
        vgpu_charge_drop(session, charge);
        return known;
    }
    charge->block.span = block;
    if (vgpu_ranges_insert(&ledger->blocks, &charge->block) != VGPU_OK)
        charge->block.span.size = 0;
    return charge;
}

static CUresult list_loan(struct vgpu_session *session, struct vgpu_charge *charge, uint64_t loan)
{
    charge->loan = loan;
    if (tsearch(charge, &session->ledger->loans, by_loan))
        return CUDA_SUCCESS;
    end_loan(session, charge);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult vgpu_charge_lend(struct vgpu_session *session, struct vgpu_charge *charge, uint64_t *loan)
{
    *loan = charge ? charge->loan : 0;
    unsigned resource = charge ? vgpu_ledger_resource(session, charge->device) : VGPU_RESOURCES;
    if (*loan || resource == VGPU_RESOURCES)
        return CUDA_SUCCESS;
    *loan =
        vgpu_loan_open(session->tenancy.account, session->tenancy.seat, resource, charge->bytes);
    if (*loan)
        return list_loan(session, charge, *loan);
    vgpu_log(VGPU_LOG_WARN, "a tenant may share %d pieces of memory at once", VGPU_LOAN_MAX);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult vgpu_charge_borrow(struct vgpu_session *session, uint64_t loan, struct vgpu_charge **out)
{
    struct vgpu_charge **known =
        tfind(&(struct vgpu_charge){.loan = loan}, &session->ledger->loans, by_loan);
    *out = known ? vgpu_charge_share(*known) : NULL;
    if (known || !loan)
        return CUDA_SUCCESS;
    /* On no device, so that nothing here changes what the lender wrote. */
    struct vgpu_charge *charge = vgpu_charge_create(CU_DEVICE_INVALID);
    if (!charge)
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = vgpu_loan_join(session->tenancy.account, session->tenancy.seat, loan)
                          ? list_loan(session, charge, loan)
                          : CUDA_ERROR_INVALID_VALUE;
    if (result == CUDA_SUCCESS)
        *out = charge;
    else
        free(charge);
    return result;
}

void vgpu_kept_add(struct vgpu_kept *kept, struct vgpu_charge *charge)
{
    for (size_t i = 0; i < kept->count; i++) {
        if (kept->at[i] == charge)
            return;
    }
    if (!vgpu_charge_share(charge))
        return;
    struct vgpu_charge **at = reallocarray(kept->at, kept->count + 1, sizeof(struct vgpu_charge *));
    if (!at)
        return;
    kept->at = at;
    at[kept->count++] = charge;
}

void vgpu_kept_drop(struct vgpu_session *session, struct vgpu_kept *kept)
{
    while (kept->count)
        vgpu_charge_drop(session, kept->at[--kept->count]);
    free(kept->at);
    kept->at = NULL;
}
