/* What passes between a daemon and the program that it runs in its place, or tries first. The new
 * one gets the same command line, and this variable, whose form never changes:
 *
 *   VGPU_HANDOVER=try SNAPSHOT 0              load it and check this machine, say so, and exit
 *   VGPU_HANDOVER=adopt SNAPSHOT PROGRAM      load it and serve, or else run PROGRAM with `resume`
 *   VGPU_HANDOVER=resume SNAPSHOT 0 REASON    the daemon's own program again
 *
 * SNAPSHOT and PROGRAM are descriptors. A process has at most one hand-over under way. */
#ifndef VGPU_DAEMON_HANDOVER_H
#define VGPU_DAEMON_HANDOVER_H

#include <jansson.h>
#include <sys/types.h>

#include "codec/base/status.h"

enum vgpu_handover_role {
    VGPU_HANDOVER_NONE,
    VGPU_HANDOVER_TRY,
    VGPU_HANDOVER_ADOPT,
    VGPU_HANDOVER_RESUME,
};

/* Call it first of all, with main's arguments. */
void vgpu_handover_init(char **words);

/* The old program's side. `program` is a descriptor. */

/* A child that has the snapshot, but none of its sockets. Once it has exited, `judge` tells from
 * its `output` how it went. The caller closes that. */
VGPU_MUST_CHECK vgpu_status vgpu_handover_try(int program, json_t *snapshot, pid_t *pid,
                                              int *output, struct vgpu_error *error);
VGPU_MUST_CHECK vgpu_status vgpu_handover_judge(int wait_status, int output,
                                                struct vgpu_error *error);

/* Returns only if it fails. */
void vgpu_handover_exec(int program, json_t *snapshot, struct vgpu_error *error);

/* The new program's side. */

enum vgpu_handover_role vgpu_handover_role(void);

/* For VGPU_HANDOVER_RESUME: why the other program gave up. */
const char *vgpu_handover_reason(void);

/* Null if it can't be read. */
json_t *vgpu_handover_read(void);

/* Ends a trial's process. Otherwise there is no way back after it. */
void vgpu_handover_succeed(json_t *snapshot);

/* Ends a trial's process, or runs the old program. It returns if there is neither. */
void vgpu_handover_fail(const struct vgpu_error *error);

#endif
