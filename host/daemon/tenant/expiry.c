#include "host/daemon/tenant/expiry.h"

#include "codec/base/clock.h"

#define PERIOD (VGPU_SECOND * 1800)

static time_t earlier(time_t one, time_t other)
{
    return !one || (other && other < one) ? other : one;
}

static struct vgpu_expiry as_of(const struct vgpu_expiry *expiry, int64_t now)
{
    int64_t period = now / PERIOD;
    if (period == expiry->period)
        return *expiry;
    return (struct vgpu_expiry){.period = period,
                                .before = period == expiry->period + 1 ? expiry->first : 0};
}

void vgpu_expiry_note(struct vgpu_expiry *expiry, time_t end, int64_t now)
{
    *expiry = as_of(expiry, now);
    expiry->first = earlier(expiry->first, end);
}

time_t vgpu_expiry_first(const struct vgpu_expiry *expiry, int64_t now)
{
    struct vgpu_expiry current = as_of(expiry, now);
    return earlier(current.first, current.before);
}
