/* The first to expire of the certificates that a tenant's clients have shown in the last 30 to 60
 * minutes. So a renewed one is forgotten, and one that is still in use is not hidden by a newer. */
#ifndef VGPU_DAEMON_TENANT_EXPIRY_H
#define VGPU_DAEMON_TENANT_EXPIRY_H

#include <stdint.h>
#include <time.h>

/* It starts as zeros. */
struct vgpu_expiry {
    int64_t period;       /* the number of the half hour in which the last was shown */
    time_t first, before; /* in that one and the one before it; zero for none */
};

/* `now` is from vgpu_now. */
void vgpu_expiry_note(struct vgpu_expiry *expiry, time_t end, int64_t now);

/* Zero if none has been shown. */
time_t vgpu_expiry_first(const struct vgpu_expiry *expiry, int64_t now);

#endif
