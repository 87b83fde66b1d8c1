/* Writes usage to its file on a thread of its own, so that no disk can hold up the event loop. What
 * can't be written is kept, within a bound, and tried again. Call these from the event loop. */
#ifndef VGPU_DAEMON_USAGE_RECORDER_H
#define VGPU_DAEMON_USAGE_RECORDER_H

#include "host/daemon/config/config.h"
#include "host/daemon/config/snapshot.h"
#include "host/daemon/usage/database.h"

struct vgpu_recorder;

struct vgpu_recorder_state {
    uint64_t flushes_asked, flushes_tried;
    struct vgpu_error fault; /* empty if the last write went well */
};

/* Null for want of memory. `destroy` writes what is left, unless that hangs, and takes null too. */
struct vgpu_recorder *vgpu_recorder_create(const struct vgpu_host_config *config);
void vgpu_recorder_destroy(struct vgpu_recorder *recorder);

VGPU_MUST_CHECK vgpu_status vgpu_recorder_start(struct vgpu_recorder *recorder);

/* Adds to what the row's session has for that hour. */
void vgpu_recorder_add(struct vgpu_recorder *recorder, const struct vgpu_usage_row *row);

/* Has it write now, and not at its next interval. */
void vgpu_recorder_flush(struct vgpu_recorder *recorder);

struct vgpu_recorder_state vgpu_recorder_state(struct vgpu_recorder *recorder);

/* While it is paused it begins no write. True if none is under way, and only then does a snapshot
 * hold all that is not in the file. End the pause before `destroy`. `load` comes before `start`. */
bool vgpu_recorder_pause(struct vgpu_recorder *recorder, bool pauses);
json_t *vgpu_recorder_save(struct vgpu_recorder *recorder);
bool vgpu_recorder_load(struct vgpu_recorder *recorder, const json_t *saved);

#endif
