/* A tenant's config, the file tenants/NAME.conf. One table drives parsing, the flags of
 * `tenant add` and `tenant set`, their help and the manual. */
#ifndef VGPU_DAEMON_CONFIG_TENANT_CONFIG_H
#define VGPU_DAEMON_CONFIG_TENANT_CONFIG_H

#include <limits.h>

#include "auth/certificate.h"
#include "codec/base/setting.h"
#include "codec/base/text.h"
#include "host/common/account.h"
#include "host/daemon/config/revoked.h"

#define VGPU_TENANT_CONFIG_SUFFIX ".conf"

/* As they are written, with VGPU_UNLIMITED for none. */
struct vgpu_device_amounts {
    struct vgpu_amount common; /* for a device that has none of its own */
    struct vgpu_amount each[VGPU_HOST_DEVICE_MAX];
};

struct vgpu_tenant_config {
    bool is_enabled;
    struct vgpu_device_amounts memory, reservation;
    /* Those in bytes, once vgpu_devices_apply_sizes has run. Limits are VGPU_UNLIMITED for none. */
    uint64_t limits[VGPU_RESOURCES], reserved[VGPU_HOST_DEVICE_MAX];
    struct vgpu_amount host_memory;
    struct vgpu_amount parked_memory; /* a percentage is of the host's swap */
    uint64_t upload_cache;            /* 0 for no cache */
    unsigned sessions;                /* 0 for no limit */
    /* Each a number, or the start of a UUID in lower case. None means all. */
    char devices[VGPU_HOST_DEVICE_MAX][VGPU_UUID_TEXT_BYTES];
    size_t device_count;
    unsigned transports; /* bit N is Transport N */
    unsigned weight;
    unsigned cap;          /* in percent */
    unsigned idle_timeout; /* in seconds; 0 for none */
    unsigned grace;        /* the same */
    unsigned cap_overrun;  /* the same */
    struct vgpu_revoked revoked;
    char *text; /* of its file, after `read`; or null */
};

static inline bool vgpu_device_is_apart(const struct vgpu_device_amounts *amounts, size_t device)
{
    return amounts->each[device].bytes != amounts->common.bytes ||
           amounts->each[device].percent != amounts->common.percent;
}

/* Those with no flag are written only by `tenant revoke`. */
extern const struct vgpu_setting vgpu_tenant_settings[];

/* VGPU_NOT_FOUND if no tenant can have that name. */
VGPU_MUST_CHECK vgpu_status vgpu_tenant_config_path(char path[PATH_MAX], const char *folder,
                                                    const char *name, struct vgpu_error *error);

/* Calls `visit` with the name of each config in a host's folder, in order. */
VGPU_MUST_CHECK vgpu_status vgpu_tenant_configs_list(const char *folder,
                                                     void (*visit)(void *user, const char *name),
                                                     void *user, struct vgpu_error *error);

/* With the defaults. */
void vgpu_tenant_config_init(struct vgpu_tenant_config *settings);
void vgpu_tenant_config_fini(struct vgpu_tenant_config *settings);

/* Instead of `init`. Needs `fini` after a failure too. A missing file is VGPU_NOT_FOUND. */
VGPU_MUST_CHECK vgpu_status vgpu_tenant_config_read(struct vgpu_tenant_config *settings,
                                                    const char *path, struct vgpu_error *error);

/* After `init`. `path` is only for messages. */
VGPU_MUST_CHECK vgpu_status vgpu_tenant_config_parse(struct vgpu_tenant_config *settings,
                                                     const char *path, const char *text,
                                                     struct vgpu_error *error);

/* Refuses text with no visible ASCII character, since a file that an editor or a failed export has
 * truncated must not lift every limit. `read` calls it. */
VGPU_MUST_CHECK vgpu_status vgpu_tenant_config_check_filled(const char *path, const char *text,
                                                            struct vgpu_error *error);

#endif
