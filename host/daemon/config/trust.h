/* The host's certificate and the authorities that it trusts, kept in step with their files. */
#ifndef VGPU_DAEMON_CONFIG_TRUST_H
#define VGPU_DAEMON_CONFIG_TRUST_H

#include "host/daemon/config/folder.h"
#include "host/daemon/config/stamp.h"

struct vgpu_trust {
    SSL_CTX *tls; /* open connections hold references of their own */
    struct vgpu_credentials host;
    bool takes_any_issuer;
    bool is_stale; /* the files are bad, and these are the last good ones */
    struct vgpu_stamp stamps[3];
    int64_t next_warning;
};

/* Needs `fini` after a failure too. */
VGPU_MUST_CHECK vgpu_status vgpu_trust_init(struct vgpu_trust *trust, const char *folder,
                                            bool takes_any_issuer, struct vgpu_error *error);
void vgpu_trust_fini(struct vgpu_trust *trust);

/* Reads the files again if they changed, or if `forced`. Warns of expiry once a day. */
void vgpu_trust_refresh(struct vgpu_trust *trust, const char *folder, bool forced);

#endif
