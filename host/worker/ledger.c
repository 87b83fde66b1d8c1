#include "host/worker/ledger.h"

#include <inttypes.h>

#include "codec/base/log.h"

static void trace(const struct vgpu_ledger *ledger)
{
    vgpu_log(VGPU_LOG_TRACE, "holding %" PRIu64 " bytes of device and %" PRIu64 " of pinned memory",
             ledger->held[VGPU_DEVICE_MEMORY], ledger->held[VGPU_PINNED_MEMORY]);
}

void vgpu_ledger_charge(struct vgpu_ledger *ledger, enum vgpu_resource resource, uint64_t bytes)
{
    ledger->held[resource] += bytes;
    trace(ledger);
}

void vgpu_ledger_refund(struct vgpu_ledger *ledger, enum vgpu_resource resource, uint64_t bytes)
{
    ledger->held[resource] -= bytes;
    trace(ledger);
}
