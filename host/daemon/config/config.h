/* The settings in vgpu-host.conf. One table drives parsing, the flags of `serve`, their help and
 * the file that `init` writes. */
#ifndef VGPU_DAEMON_CONFIG_CONFIG_H
#define VGPU_DAEMON_CONFIG_CONFIG_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "codec/base/address.h"
#include "codec/base/arguments.h"
#include "codec/base/text.h"

enum {
    VGPU_FOLDER_FORMAT = 1
};

struct vgpu_host_config {
    char folder[PATH_MAX]; /* absolute, like the other paths */
    struct vgpu_endpoint listen;
    char socket[PATH_MAX];
    char driver[PATH_MAX]; /* `nvidia`, `soft` or a path */
    unsigned max_sessions;
    unsigned max_handshakes;
    unsigned handshake_timeout; /* in seconds, like the other timeouts */
    unsigned start_timeout;
    unsigned stop_timeout;
    unsigned peer_timeout;
    char image_cache[PATH_MAX];
    uint64_t image_cache_size; /* for each tenant */
    bool spare_worker, host_links;
    struct vgpu_endpoint metrics; /* with an empty name for none */
    bool logs_json;
    bool sandbox, zero_memory, check_driver, any_issuer, trust_tenants;
    char usage_file[PATH_MAX]; /* empty for none */
    unsigned usage_retention;  /* in seconds; 0 keeps all */
    unsigned park_after;
    struct vgpu_amount worker_memory;
    struct vgpu_amount swap; /* all zero for none */
    char worker_user[LOGIN_NAME_MAX];
    char sandbox_read[PATH_MAX], sandbox_write[PATH_MAX]; /* with colons between */
};

extern const struct vgpu_setting vgpu_host_settings[];

static inline bool vgpu_host_config_has_swap(const struct vgpu_host_config *config)
{
    return config->swap.bytes || config->swap.percent;
}

/* Also sets this process's log level. */
VGPU_MUST_CHECK vgpu_status vgpu_host_config_load(struct vgpu_host_config *config,
                                                  const char *folder, struct vgpu_error *error);

/* Applies the flags that are settings. Their paths start at the working folder. */
VGPU_MUST_CHECK vgpu_status vgpu_host_config_override(struct vgpu_host_config *config,
                                                      const struct vgpu_arguments *arguments,
                                                      struct vgpu_error *error);

/* The defaults alone, for commands that have no folder. */
VGPU_MUST_CHECK vgpu_status vgpu_host_config_init(struct vgpu_host_config *config,
                                                  struct vgpu_error *error);

/* Writes a new file that shows each setting and its default. */
VGPU_MUST_CHECK vgpu_status vgpu_host_config_write(const char *path, struct vgpu_error *error);

#endif
