/* The file revoked/NAME records every revocation that a tenant's config has held, so that they
 * survive when the config is deleted, emptied or rolled back. */
#ifndef VGPU_DAEMON_CONFIG_REVOCATIONS_H
#define VGPU_DAEMON_CONFIG_REVOCATIONS_H

#include "host/daemon/config/tenant_config.h"

/* Adds the recorded revocations, if any, to the config. */
VGPU_MUST_CHECK vgpu_status vgpu_revocations_recall(struct vgpu_tenant_config *settings,
                                                    const char *folder, const char *name,
                                                    struct vgpu_error *error);

/* Adds the config's revocations to the record. They apply regardless, so a failure is a warning. */
void vgpu_revocations_record(const struct vgpu_tenant_config *settings, const char *folder,
                             const char *name);

#endif
