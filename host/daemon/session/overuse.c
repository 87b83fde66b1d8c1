#include "host/daemon/session/overuse.h"

#include "codec/base/ram.h"
#include "codec/base/text.h"

enum {
    /* For the kernels that a driver loads late, in a program that has filled its quota. */
    UNPAID_MAX = 256 << 20,
    WHY_BYTES = 256,
};

/* Calls are refused from the limit on, and sessions are ended only an eighth above it. */
static bool is_far_over(uint64_t held, uint64_t limit)
{
    return held > limit && held - limit > limit / 8;
}

static bool is_seated_in(const struct vgpu_host_session *session, const struct vgpu_tenant *tenant)
{
    return session->tenant == tenant && session->seat;
}

static void evict(struct vgpu_host_session *session, const char *why)
{
    session->tenant->ram -= session->ram;
    session->ram = 0;
    vgpu_session_evict(session, VGPU__REFUSAL__REASON__KILLED, why);
}

static void evict_largest(const struct vgpu_sessions *sessions, struct vgpu_tenant *tenant,
                          const char *whose, uint64_t limit)
{
    struct vgpu_host_session *session, *largest = NULL;
    TAILQ_FOREACH (session, &sessions->list, place) {
        if (!is_seated_in(session, tenant))
            continue;
        if (!largest || session->ram >= largest->ram)
            largest = session;
    }
    if (!largest)
        return;
    char held[VGPU_SIZE_TEXT_BYTES], most[VGPU_SIZE_TEXT_BYTES], why[WHY_BYTES];
    vgpu_text_size(largest->ram, held);
    vgpu_text_size(limit, most);
    snprintf(why, sizeof why, "it held %s of the host's RAM, and %s of %s was passed", held, whose,
             most);
    evict(largest, why);
}

static void check_memory(const struct vgpu_sessions *sessions, const struct vgpu_tenant *tenant)
{
    struct vgpu_host_session *session, *largest = NULL;
    uint64_t total = 0, most = 0;
    TAILQ_FOREACH (session, &sessions->list, place) {
        if (!is_seated_in(session, tenant))
            continue;
        uint64_t unpaid = session->state < VGPU_SESSION_ENDING ? session->seat->unpaid : 0;
        total += unpaid;
        if (unpaid >= most) {
            most = unpaid;
            largest = session;
        }
    }
    if (!largest || total <= UNPAID_MAX)
        return;
    char size[VGPU_SIZE_TEXT_BYTES], why[WHY_BYTES];
    vgpu_text_size(most, size);
    snprintf(why, sizeof why,
             "the driver took %s more device memory for it than its tenant's quota had left", size);
    evict(largest, why);
}

static void check_time(struct vgpu_host_session *session)
{
    const struct vgpu_tenant *tenant = session->tenant;
    char why[WHY_BYTES];
    unsigned most = tenant->settings.cap_overrun;
    for (size_t i = 0; most && i < session->machine->driver->n_devices; i++) {
        if ((session->seat->demand[i] & VGPU_DEMAND_BUSY) &&
            -tenant->gang.claims[i].credit > most * VGPU_SECOND) {
            snprintf(why, sizeof why,
                     "its kernels ran past its tenant's cap by more than the cap_overrun of %u s",
                     most);
            evict(session, why);
        }
    }
}

static void check_tenant(const struct vgpu_sessions *sessions, struct vgpu_tenant *tenant)
{
    struct vgpu_host_session *session;
    tenant->ram = 0;
    if (!tenant->seat_count)
        return;
    TAILQ_FOREACH (session, &sessions->list, place) {
        if (!is_seated_in(session, tenant))
            continue;
        bool is_open = session->state < VGPU_SESSION_ENDING;
        uint64_t measured = is_open ? vgpu_ram_held_by(session->worker) : 0;
        session->seat->ram = measured;
        session->ram = is_open ? vgpu_seat_ram(session->seat, measured) : 0;
        tenant->ram += session->ram;
        if (is_open)
            check_time(session);
    }
    check_memory(sessions, tenant);
    uint64_t limit = vgpu_tenant_ram_limit(tenant);
    while (is_far_over(tenant->ram, limit))
        evict_largest(sessions, tenant, "its tenant's host_memory", limit);
}

/* What it holds, or what is kept for it if that is more. */
static uint64_t claim_of(const struct vgpu_tenant *tenant, uint64_t reserve)
{
    reserve = vgpu_tenant_is_enabled(tenant) ? VGPU_MIN(reserve, vgpu_tenant_ram_limit(tenant)) : 0;
    return tenant->ram > reserve ? tenant->ram : reserve;
}

/* A quarter of the budget is reserved for the tenants equally, so that none is crowded out. */
static void publish_limits(const struct vgpu_tenants *tenants, uint64_t budget)
{
    unsigned count = vgpu_tenants_count_enabled(tenants);
    uint64_t reserve = count ? budget / 4 / count : 0, claimed = 0;
    const struct vgpu_tenant *tenant;
    TAILQ_FOREACH (tenant, &tenants->list, place)
        claimed += claim_of(tenant, reserve);
    TAILQ_FOREACH (tenant, &tenants->list, place) {
        uint64_t others = claimed - claim_of(tenant, reserve);
        uint64_t left = budget - VGPU_MIN(others, budget), own = vgpu_tenant_ram_limit(tenant);
        if (tenant->account)
            tenant->account->ram_limit = VGPU_MIN(own, left);
    }
}

static uint64_t growth_of(const struct vgpu_tenant *tenant)
{
    return tenant->ram - VGPU_MIN(tenant->granted_ram, tenant->ram);
}

void vgpu_overuse_check(struct vgpu_sessions *sessions, struct vgpu_ram_guard *guard)
{
    vgpu_ram_guard_check(guard);
    const struct vgpu_tenants *tenants = sessions->tenants;
    uint64_t budget = vgpu_amount_of(tenants->machine->config->worker_memory,
                                     tenants->machine->ram_size),
             total = 0;
    struct vgpu_tenant *tenant, *culprit = NULL;
    TAILQ_FOREACH (tenant, &tenants->list, place) {
        check_tenant(sessions, tenant);
        total += tenant->ram;
        if (tenant->ram && (!culprit || growth_of(tenant) > growth_of(culprit)))
            culprit = tenant;
    }
    TAILQ_FOREACH (tenant, &tenants->list, place) {
        if (total <= budget)
            tenant->granted_ram = tenant->ram;
    }
    uint64_t allowance = vgpu_ram_guard_allowance(guard, total);
    publish_limits(tenants, VGPU_MIN(budget, allowance));
    if (culprit && is_far_over(total, budget))
        evict_largest(sessions, culprit, "the host's worker_memory", budget);
}
