#include "host/daemon/session/overuse.h"

#include "codec/base/ram.h"
#include "codec/base/text.h"
#include "host/daemon/session/session.h"

enum {
    /* For the kernels that a driver loads late, in a program that has filled its quota. */
    UNPAID_MAX = 256 << 20,
    WHY_BYTES = 256,
};

uint64_t vgpu_tenant_ram_limit(const struct vgpu_tenant *tenant)
{
    return vgpu_amount_of(tenant->settings.host_memory, tenant->daemon->ram_size);
}

/* Calls are refused from the limit on, and sessions are ended only an eighth above it. */
static bool is_far_over(uint64_t held, uint64_t limit)
{
    return held > limit && held - limit > limit / 8;
}

static void evict(struct vgpu_host_session *session, const char *why)
{
    session->tenant->ram -= session->ram;
    session->ram = 0;
    vgpu_session_evict(session, VGPU__REFUSAL__REASON__KILLED, why);
}

static void evict_largest(struct vgpu_tenant *tenant, const char *whose, uint64_t limit)
{
    struct vgpu_host_session *session, *largest = NULL;
    LIST_FOREACH (session, &tenant->seated, seated) {
        if (!largest || session->ram > largest->ram)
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

static void check_devices(struct vgpu_host_session *session)
{
    const struct vgpu_tenant *tenant = session->tenant;
    char size[VGPU_SIZE_TEXT_BYTES], why[WHY_BYTES];
    if (session->seat->unpaid > UNPAID_MAX) {
        vgpu_text_size(session->seat->unpaid, size);
        snprintf(why, sizeof why,
                 "the driver took %s more device memory for it than its tenant's quota had left",
                 size);
        evict(session, why);
    }
    unsigned most = tenant->settings.cap_overrun;
    for (size_t i = 0; most && i < session->daemon->driver->n_devices; i++) {
        if ((session->seat->demand[i] & VGPU_DEMAND_BUSY) &&
            -tenant->claims[i].credit > most * VGPU_SECOND) {
            snprintf(why, sizeof why,
                     "its kernels ran past its tenant's cap by more than the cap_overrun of %u s",
                     most);
            evict(session, why);
        }
    }
}

static void check_tenant(struct vgpu_tenant *tenant)
{
    struct vgpu_host_session *session;
    tenant->ram = 0;
    LIST_FOREACH (session, &tenant->seated, seated) {
        bool is_open = session->state < VGPU_SESSION_ENDING;
        session->seat->ram = session->ram = is_open ? vgpu_ram_held_by(session->worker) : 0;
        tenant->ram += session->ram;
        if (is_open)
            check_devices(session);
    }
    uint64_t limit = vgpu_tenant_ram_limit(tenant);
    while (is_far_over(tenant->ram, limit))
        evict_largest(tenant, "its tenant's host_memory", limit);
}

/* It may have what the others leave, and an equal share even if that ends a larger one's session.
 */
static void publish_limit(const struct vgpu_tenant *tenant, uint64_t budget, uint64_t total,
                          unsigned users)
{
    uint64_t others = total - tenant->ram, left = budget - VGPU_MIN(others, budget);
    uint64_t share = budget / (users + !tenant->ram), own = vgpu_tenant_ram_limit(tenant);
    tenant->account->ram_limit = VGPU_MIN(own, left > share ? left : share);
}

/* This acts before Linux does, which in a Kubernetes container kills every process at once. */
void vgpu_overuse_check(struct vgpu_daemon *daemon)
{
    uint64_t budget = vgpu_amount_of(daemon->config->worker_memory, daemon->ram_size), total = 0;
    unsigned users = 0;
    struct vgpu_tenant *tenant, *largest = NULL;
    TAILQ_FOREACH (tenant, &daemon->tenants, place) {
        check_tenant(tenant);
        total += tenant->ram;
        users += tenant->ram > 0;
        if (!largest || tenant->ram > largest->ram)
            largest = tenant;
    }
    TAILQ_FOREACH (tenant, &daemon->tenants, place) {
        if (tenant->account)
            publish_limit(tenant, budget, total, users);
    }
    if (largest && is_far_over(total, budget))
        evict_largest(largest, "the host's worker_memory", budget);
}
