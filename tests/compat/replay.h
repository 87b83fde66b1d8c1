/* Plays the client's side of a conversation to a worker. One thread does all of it. */
#ifndef VGPU_TESTS_COMPAT_REPLAY_H
#define VGPU_TESTS_COMPAT_REPLAY_H

#include "codec/wire/channel.h"
#include "tests/compat/conversation.h"

enum replay_kind {
    REPLAY_CUDA,
    REPLAY_NVML,
    /* Of CUDA calls that have been altered. It compares nothing, and ends each callback at once. */
    REPLAY_ALTERED,
};

/* VGPU_INVALID, with an explanation, where the worker's side differs from the recording's: in a
 * reply, in the bytes of a download or a write-back, or in the number of callbacks. */
VGPU_MUST_CHECK vgpu_status replay(struct conversation conversation, enum replay_kind kind,
                                   struct vgpu_channel *channel, struct vgpu_error *error);

#endif
