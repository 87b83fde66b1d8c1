/* Tells systemd how the daemon is doing, as sd_notify(3) describes. */
#ifndef VGPU_DAEMON_SERVICE_MANAGER_H
#define VGPU_DAEMON_SERVICE_MANAGER_H

/* It does nothing unless NOTIFY_SOCKET is set. */
void vgpu_service_manager_tell(const char *state);

#endif
