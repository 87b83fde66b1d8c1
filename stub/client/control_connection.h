/* Whole messages over a control connection: in TLS with a host, and in the clear with a sidecar on
 * its Unix socket. One thread at a time may use it. */
#ifndef VGPU_STUB_CLIENT_CONTROL_CONNECTION_H
#define VGPU_STUB_CLIENT_CONTROL_CONNECTION_H

#include "auth/tls.h"
#include "codec/wire/frame.h"
#include "proto/control.pb-c.h"

struct vgpu_control_connection {
    int fd;
    SSL *tls; /* null with a sidecar */
};

/* Closes the connection, if there is one. */
void vgpu_control_connection_fini(struct vgpu_control_connection *control);

/* Both ends of a connection to a sidecar first send and check a fixed mark. A host hangs up on it.
 */
VGPU_MUST_CHECK vgpu_status
vgpu_control_connection_trade_marks(struct vgpu_control_connection *control, int64_t deadline);

/* `message` is null for a method that has none. */
VGPU_MUST_CHECK vgpu_status vgpu_control_connection_send(struct vgpu_control_connection *control,
                                                         uint16_t method,
                                                         const ProtobufCMessage *message,
                                                         int64_t deadline);

/* The message's descriptor says which came. A method that has no message is VGPU_PROTOCOL. */
VGPU_MUST_CHECK vgpu_status vgpu_control_connection_receive(struct vgpu_control_connection *control,
                                                            int64_t deadline,
                                                            ProtobufCMessage **message);

/* The same from a host, without waiting: VGPU_TIMEOUT until `input`, which starts empty, is whole.
 */
VGPU_MUST_CHECK vgpu_status vgpu_control_connection_read_on(struct vgpu_control_connection *control,
                                                            struct vgpu_control_frame *input,
                                                            ProtobufCMessage **message);

/* Sends a message, and receives the answer. */
VGPU_MUST_CHECK vgpu_status vgpu_control_connection_ask(struct vgpu_control_connection *control,
                                                        uint16_t method,
                                                        const ProtobufCMessage *message,
                                                        int64_t deadline,
                                                        ProtobufCMessage **answer);

/* Frees a message that was received, and wipes any session key in it. Takes null too. */
void vgpu_control_connection_free_message(ProtobufCMessage *message);

#endif
