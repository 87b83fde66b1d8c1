/* Tenants. Each is declared by the file tenants/NAME.conf in the host's folder, and is known by
 * the common name of its certificate. */
#ifndef VGPU_DAEMON_TENANT_H
#define VGPU_DAEMON_TENANT_H

#include "auth/certificate.h"

struct vgpu_tenant_request {
    const char *name;
    const char *out; /* where the credentials go; never overwritten */
    int days;
    bool renew; /* the tenant is declared already */
};

/* Reads the declaration afresh, so that a running host follows the folder. VGPU_NOT_FOUND if there
 * is none. */
VGPU_MUST_CHECK vgpu_status vgpu_tenant_check(const char *folder, const char *name,
                                              struct vgpu_error *error);

VGPU_MUST_CHECK vgpu_status vgpu_tenant_add(const char *folder,
                                            const struct vgpu_tenant_request *request,
                                            char expiry[VGPU_DATE_BYTES], struct vgpu_error *error);

#endif
