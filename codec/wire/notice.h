/* A line from the host's operator for a program's standard error. It goes from the worker's main
 * thread to the client's reconnect thread, beside the channel, so it reaches a program that makes
 * no call and one that has lost its control connection. docs/protocol.md is the reference. */
#ifndef VGPU_WIRE_NOTICE_H
#define VGPU_WIRE_NOTICE_H

#include <stdint.h>

/* As it is on the wire. */
struct vgpu_notice {
    uint64_t id; /* the client prints it unless its last had this id, which is zero at first */
    char text[504];
};

#endif
