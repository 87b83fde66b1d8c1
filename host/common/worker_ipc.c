#include "host/common/worker_ipc.h"

#include <string.h>
#include <sys/socket.h>

#include "codec/base/socket.h"
#include "proto/control.pb-c.h"

static const ProtobufCMessageDescriptor *const BODIES[] = {
    [VGPU__CONTROL_METHOD__CONTROL_WORKER_START] = &vgpu__worker_start__descriptor,
    [VGPU__CONTROL_METHOD__CONTROL_WORKER_PREPARE] = &vgpu__worker_start__descriptor,
    [VGPU__CONTROL_METHOD__CONTROL_WORKER_READY] = &vgpu__worker_ready__descriptor,
    [VGPU__CONTROL_METHOD__CONTROL_WORKER_CHANNEL] = &vgpu__worker_channel__descriptor,
    [VGPU__CONTROL_METHOD__CONTROL_WORKER_ATTACHED] = &vgpu__worker_attached__descriptor,
    [VGPU__CONTROL_METHOD__CONTROL_WORKER_IPC_REQUEST] = &vgpu__worker_ipc_request__descriptor,
    [VGPU__CONTROL_METHOD__CONTROL_WORKER_IPC_REPLY] = &vgpu__worker_ipc_reply__descriptor,
    [VGPU__CONTROL_METHOD__CONTROL_WORKER_DEMAND] = &vgpu__worker_demand__descriptor,
    [VGPU__CONTROL_METHOD__CONTROL_WORKER_ROOM] = &vgpu__worker_room__descriptor,
    [VGPU__CONTROL_METHOD__CONTROL_WORKER_NOTICE] = &vgpu__worker_notice__descriptor,
    [VGPU__CONTROL_METHOD__CONTROL_WORKER_CONNECTED] = &vgpu__worker_connected__descriptor,
    [VGPU__CONTROL_METHOD__CONTROL_WORKER_DIAL] = &vgpu__worker_dial__descriptor,
};

bool vgpu_worker_ipc_is_open(int ipc)
{
    int type;
    socklen_t size = sizeof type;
    return getsockopt(ipc, SOL_SOCKET, SO_TYPE, &type, &size) == 0 && type == SOCK_SEQPACKET;
}

vgpu_status vgpu_worker_ipc_send(int ipc, uint16_t method, const ProtobufCMessage *body, int fd,
                                 int64_t deadline)
{
    struct vgpu_control_frame packet;
    VGPU_TRY(vgpu_control_encode(method, body, &packet));
    vgpu_status status =
        vgpu_socket_send_fds(ipc, packet.bytes, packet.size, &fd, fd >= 0, deadline);
    explicit_bzero(packet.bytes, packet.size); /* it may hold a session's key */
    return status;
}

static vgpu_status parse(const struct vgpu_control_frame *packet,
                         struct vgpu_worker_ipc_message *message)
{
    struct vgpu_frame frame;
    if (packet->size < VGPU_FRAME_HEADER_BYTES)
        return VGPU_PROTOCOL;
    VGPU_TRY(vgpu_control_decode(packet->bytes, &frame));
    if (frame.message_size != packet->size - VGPU_FRAME_HEADER_BYTES ||
        frame.method >= VGPU_COUNT(BODIES) || !BODIES[frame.method])
        return VGPU_PROTOCOL;
    message->method = frame.method;
    message->body = protobuf_c_message_unpack(BODIES[frame.method], NULL, frame.message_size,
                                              packet->bytes + VGPU_FRAME_HEADER_BYTES);
    return message->body ? VGPU_OK : VGPU_PROTOCOL;
}

vgpu_status vgpu_worker_ipc_receive(int ipc, int64_t deadline,
                                    struct vgpu_worker_ipc_message *message)
{
    *message = (struct vgpu_worker_ipc_message){.fd = -1};
    struct vgpu_control_frame packet;
    packet.size = sizeof packet.bytes;
    VGPU_TRY(vgpu_socket_receive_fds(ipc, packet.bytes, &packet.size, &message->fd, 1, deadline));
    vgpu_status status = parse(&packet, message);
    if (status != VGPU_OK)
        vgpu_worker_ipc_message_fini(message);
    return status;
}

void vgpu_worker_ipc_message_fini(struct vgpu_worker_ipc_message *message)
{
    protobuf_c_message_free_unpacked(message->body, NULL);
    message->body = NULL;
    vgpu_close(&message->fd);
}
