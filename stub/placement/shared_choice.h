/* The choice that a command's processes share, and libcuda with NVML. Processes with other settings
 * have another. One thread at a time may use a struct. */
#ifndef VGPU_STUB_PLACEMENT_SHARED_CHOICE_H
#define VGPU_STUB_PLACEMENT_SHARED_CHOICE_H

#include "stub/placement/poll_hosts.h"

struct choice_record {
    struct choice choice;
    unsigned number;   /* of choices made so far */
    bool has_served;   /* this one has had a session of CUDA */
    bool has_topology; /* the command has a file for it */
};

struct shared_choice {
    int fd; /* -1 if it is shared with nobody */
    struct choice_record record;
};

enum choice_lock {
    LOCK_RECORD,        /* held to read or write it, and while choosing */
    LOCK_FIRST_SESSION, /* held while asking for one, so that no other process moves the choice */
};

/* For `vgpu run`: the command shares no choice with its ancestors, and has none yet. */
void shared_choice_begin_command(const struct vgpu_settings *settings, bool has_topology);

/* Whether this process or an ancestor has begun a command, or has chosen. */
bool shared_choice_exists(const struct vgpu_settings *settings);

/* Finds the command's or its job's, or else begins one. `fini` releases its locks. */
void shared_choice_init(struct shared_choice *shared, const struct vgpu_settings *settings);
void shared_choice_fini(struct shared_choice *shared);

/* VGPU_TIMEOUT, or if it `heeds_signals`, VGPU_CLOSED for one. LOCK_RECORD also reads the record.
 */
VGPU_MUST_CHECK vgpu_status shared_choice_lock(struct shared_choice *shared, enum choice_lock lock,
                                               int64_t deadline, bool heeds_signals);
void shared_choice_unlock(struct shared_choice *shared, enum choice_lock lock);

void shared_choice_write(const struct shared_choice *shared);

#endif
