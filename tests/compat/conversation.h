/* A recorded session: its frames in the clear, in the order that they passed, each after one byte
 * that says who sent it. This is pure. */
#ifndef VGPU_TESTS_COMPAT_CONVERSATION_H
#define VGPU_TESTS_COMPAT_CONVERSATION_H

#include <stdbool.h>
#include <stdio.h>

#include "codec/wire/frame.h"

enum speaker {
    CLIENT_TO_DAEMON = 'c',
    DAEMON_TO_CLIENT = 'd',
    CLIENT_TO_WORKER = 'C',
    WORKER_TO_CLIENT = 'W',
};

/* What is left of one. */
struct conversation {
    const uint8_t *at, *end;
};

struct record {
    uint8_t speaker;
    struct vgpu_frame frame;
    const uint8_t *message, *bulk;
};

/* False at the end, and at a record that is not whole. The record points into the conversation. */
bool conversation_next(struct conversation *conversation, struct record *record);

bool record_write(const struct record *record, FILE *file);

/* The type of a channel frame's message; null for a method that this release does not know. */
const ProtobufCMessageDescriptor *frame_type(const struct vgpu_frame *frame, bool is_monitor);

#endif
