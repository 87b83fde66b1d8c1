/* The file revoked/NAME, a record of every revocation that a tenant's config has held. It
 * makes them outlast a config that is deleted, emptied or put back to an older version. */
#ifndef VGPU_DAEMON_CONFIG_REVOCATIONS_H
#define VGPU_DAEMON_CONFIG_REVOCATIONS_H

#include "host/daemon/config/tenant_config.h"

/* Adds those of the record, if there is one, to the config's. */
VGPU_MUST_CHECK vgpu_status vgpu_revocations_recall(struct vgpu_tenant_config *settings,
                                                    const char *folder, const char *name,
                                                    struct vgpu_error *error);

/* Adds the config's to the record. They stand without it, so a failure is only a warning. */
void vgpu_revocations_record(const struct vgpu_tenant_config *settings, const char *folder,
                             const char *name);

#endif
