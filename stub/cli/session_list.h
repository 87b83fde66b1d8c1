/* What the hosts say of the tenant's sessions, as docs/nvml.md has it for `vgpu smi --json`. */
#ifndef VGPU_CLI_SESSION_LIST_H
#define VGPU_CLI_SESSION_LIST_H

#include <jansson.h>

#include "codec/base/status.h"

/* Gives the object its `hosts` and `sessions`. */
VGPU_MUST_CHECK vgpu_status session_list_add(json_t *query, struct vgpu_error *error);

#endif
