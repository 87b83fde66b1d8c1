/* Changes a tenant's config. Comments and other lines stay as the operator wrote them, and the
 * file is replaced whole. A lock on the folder keeps concurrent commands apart. */
#ifndef VGPU_HOST_CLI_TENANT_FILE_H
#define VGPU_HOST_CLI_TENANT_FILE_H

#include "codec/base/config_editor.h"
#include "host/cli/command.h"
#include "host/daemon/config/tenant_config.h"

struct tenant_file {
    const char *name;
    char folder[PATH_MAX], path[PATH_MAX];
    bool may_reserve; /* its limits were changed; a revocation must never be held up */
    int lock;
    struct vgpu_config_editor editor;
    char other_case[VGPU_SUBJECT_BYTES]; /* if it has no file, a name that differs only in case */
};

/* Checks the limits among the flags, opens the tenant that is the operand, and calls `change`. One
 * that has no file starts with the revocations that its name had. */
typedef vgpu_status tenant_change(struct tenant_file *file, const struct vgpu_arguments *arguments,
                                  struct vgpu_error *error);
VGPU_MUST_CHECK vgpu_status tenant_file_change(const struct vgpu_arguments *arguments,
                                               tenant_change *change, struct vgpu_error *error);

/* Fails unless the tenant has a file. */
VGPU_MUST_CHECK vgpu_status tenant_file_need(const struct tenant_file *file,
                                             struct vgpu_error *error);

/* `set` replaces the lines that have that key, and `append` adds one. */
void tenant_file_set(struct tenant_file *file, const char *key, const char *value);
void tenant_file_append(struct tenant_file *file, const char *key, const char *value);

/* Sets the limits among the flags, and says how many there were. */
size_t tenant_file_set_limits(struct tenant_file *file, const struct vgpu_arguments *arguments);

/* Parses the edited text. Needs `fini` after a failure too. */
VGPU_MUST_CHECK vgpu_status tenant_file_parse(const struct tenant_file *file,
                                              struct vgpu_tenant_config *settings,
                                              struct vgpu_error *error);

/* Writes it, unless it has a bad line. */
VGPU_MUST_CHECK vgpu_status tenant_file_save(const struct tenant_file *file,
                                             struct vgpu_error *error);

/* Revokes every certificate that it has had, disables it, and saves the file. */
VGPU_MUST_CHECK vgpu_status tenant_file_revoke_all(struct tenant_file *file,
                                                   struct vgpu_error *error);

/* Whether it can be a person's name. */
VGPU_MUST_CHECK vgpu_status tenant_user_check(const char *user, struct vgpu_error *error);

/* If the flags set devices or memory, warns of what does not suit the running host's devices. */
void tenant_file_check_devices(const struct tenant_file *file,
                               const struct vgpu_arguments *arguments);

/* Has a running host reload the file, and prints whether one did. */
VGPU_MUST_CHECK vgpu_status tenant_file_announce(const struct tenant_file *file,
                                                 struct vgpu_error *error);

/* Prints `tenant list`'s table, for one tenant or with a null name for all. */
VGPU_MUST_CHECK vgpu_status tenants_print(const char *folder, const char *name, bool is_json,
                                          struct vgpu_error *error);

#endif
