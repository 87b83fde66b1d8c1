/* Joins sessions and tenants' settings to the arbiter of the devices' memory (room/arbiter.h), and
 * logs and counts what it does. */
#ifndef VGPU_DAEMON_SESSION_PARKING_H
#define VGPU_DAEMON_SESSION_PARKING_H

#include "host/daemon/session/session.h"

/* The upper bounds of vgpu_parking_totals' buckets. */
extern const double vgpu_wake_bucket_seconds[VGPU_WAKE_BUCKETS];

void vgpu_parking_init(struct vgpu_sessions *sessions);

/* For a session that has just taken its seat. */
void vgpu_parking_add(struct vgpu_host_session *session, bool may_queue);

/* Call it when a worker asks or is reaped, and a few times a second. */
void vgpu_parking_step(struct vgpu_sessions *sessions);

/* What a new session of the tenant could allocate, whatever its quota. After a step. */
uint64_t vgpu_parking_available(struct vgpu_sessions *sessions, struct vgpu_tenant *tenant,
                                size_t device);

/* Why it stays on its devices; null if nothing is known to keep it there, or the host was given no
 * swap. */
const char *vgpu_parking_obstacle(const struct vgpu_host_session *session);

/* Over the sessions that have not ended; for a null tenant, of all. Sessions that are waking count
 * for none of these. */
struct vgpu_parking_census {
    unsigned parked, waiting;
    uint64_t parked_bytes;
    unsigned waiting_for[VGPU_HOST_DEVICE_MAX];
};
struct vgpu_parking_census vgpu_parking_census(const struct vgpu_sessions *sessions,
                                               const struct vgpu_tenant *tenant);

#endif
