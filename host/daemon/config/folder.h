/* A host's folder: its authority, its own certificate, its settings and its tenants. Nothing in it
 * names the folder's path or the machine, so it can be moved and copied. docs/host.md is the
 * reference. */
#ifndef VGPU_DAEMON_CONFIG_FOLDER_H
#define VGPU_DAEMON_CONFIG_FOLDER_H

#include <limits.h>

#include "auth/credentials.h"

#define VGPU_FOLDER_CONFIG "vgpu-host.conf"
#define VGPU_FOLDER_AUTHORITIES "ca.crt"
#define VGPU_FOLDER_HOST_KEY "host.key"
#define VGPU_FOLDER_HOST_CERTIFICATE "host.crt"
#define VGPU_FOLDER_TENANTS "tenants"
#define VGPU_FOLDER_REVOCATIONS "revoked"
#define VGPU_FOLDER_DRAIN "drain.json"
#define VGPU_FOLDER_NEXT_PROGRAM "next-program" /* a link, while `upgrade --program` asks */
#define VGPU_FOLDER_ADMIN_SOCKET "admin.sock"

/* Checks that `given` is a host's folder, and makes its path absolute. */
VGPU_MUST_CHECK vgpu_status vgpu_folder_find(const char *given, char folder[PATH_MAX],
                                             struct vgpu_error *error);

/* Makes a new host's files, and overwrites none but those of an attempt that was cut short.
 * Its certificate lists `names`. */
VGPU_MUST_CHECK vgpu_status vgpu_folder_init(const char *folder, const char *const *names,
                                             size_t count, struct vgpu_error *error);

/* Replaces the host's certificate with one that lists `names`, or with none, the same names. */
VGPU_MUST_CHECK vgpu_status vgpu_folder_renew(const char *folder, const char *const *names,
                                              size_t count, struct vgpu_error *error);

/* What the host presents to clients, and whom it trusts. */
VGPU_MUST_CHECK vgpu_status vgpu_folder_load_host(const char *folder, struct vgpu_credentials *host,
                                                  struct vgpu_error *error);

/* The identity that signs certificates; `authorities` is the whole of the CA's file. */
VGPU_MUST_CHECK vgpu_status vgpu_folder_load_authority(const char *folder,
                                                       struct vgpu_credentials *authority,
                                                       struct vgpu_error *error);

#endif
