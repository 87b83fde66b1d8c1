/* Asks every host that the settings list what it has. For single-threaded use. */
#ifndef VGPU_CLI_FLEET_H
#define VGPU_CLI_FLEET_H

#include <jansson.h>

#include "stub/client/settings.h"

/* An array with an object for each address, as `vgpu hosts --json` prints it. */
VGPU_MUST_CHECK vgpu_status fleet_query(const struct vgpu_settings *settings, json_t **hosts,
                                        struct vgpu_error *error);

/* Calls `visit` for each host of VGPU_HOST, or for each of a pool that answers, until it is false.
 * It warns of the rest. */
typedef bool fleet_visit_fn(const struct vgpu_settings *host, const char *address, void *argument);
VGPU_MUST_CHECK vgpu_status fleet_visit(fleet_visit_fn *visit, void *argument,
                                        struct vgpu_error *error);

/* Outside a command, one host of a pool is of little interest. So this sets VGPU_HOST to those that
 * answer, if one process can use them all, and NVML then shows them. It warns of those left out. */
void fleet_show_whole_pool(void);

#endif
