#include "tests/e2e/harness/channel.h"

#include <openssl/ssl.h>
#include <unistd.h>

#include "auth/session_key.h"
#include "codec/base/address.h"
#include "codec/base/socket.h"
#include "codec/transport/streams.h"
#include "codec/wire/objects.h"
#include "proto/cuda.pb-c.h"
#include "tests/compat/conversation.h"

static void release_channel(void *argument)
{
    struct vgpu_channel *channel = argument;
    vgpu_channel_fini(channel);
    channel->transport->ops->destroy(channel->transport);
    free(channel);
}

/* Spelled out as docs/protocol.md has it. */
static void greet(int fd, const Vgpu__Welcome *welcome, Vgpu__Transport transport,
                  Vgpu__Purpose purpose)
{
    uint8_t greeting[32] = {
        'V', 'G', 'P', 'U', 'C', 'H', 'A', 'N', [8] = 2, [12] = transport, [14] = purpose};
    memcpy(greeting + 16, welcome->session_id.data, 16);
    wire_send(fd, greeting, sizeof greeting);
}

struct vgpu_channel *channel_open(const struct host *host, const Vgpu__Welcome *welcome,
                                  Vgpu__Transport transport)
{
    int64_t deadline = vgpu_now() + PATIENCE;
    int fd = transport == VGPU__TRANSPORT__TRANSPORT_SHM
                 ? vgpu_unix_connect(welcome->socket_path, deadline)
                 : dup(wire_connect(host->address));
    cr_assert_geq(fd, 0);
    vgpu_tcp_tune(fd, 60);
    greet(fd, welcome, transport, VGPU__PURPOSE__PURPOSE_CHANNEL);
    struct vgpu_session_key key;
    memcpy(key.bytes, welcome->session_key.data, sizeof key.bytes);
    SSL *proof;
    struct vgpu_transport *opened;
    cr_assert_eq(vgpu_session_key_connect(&key, fd, deadline, &proof), VGPU_OK);
    cr_assert_eq(
        vgpu_transport_find(transport)->create(VGPU_SIDE_CLIENT, fd, proof, deadline, &opened),
        VGPU_OK);
    struct vgpu_channel *channel = keep(malloc(sizeof *channel), release_channel);
    cr_assert_eq(vgpu_channel_init(channel, opened), VGPU_OK);
    return channel;
}

struct vgpu_channel *channel_start(const struct host *host, Vgpu__Transport transport)
{
    SSL *control = wire_log_in(host, wire_connect(host->address));
    return channel_open(host, wire_open_session(control, "test"), transport);
}

static void release_tls(void *tls)
{
    SSL_free(tls);
}

SSL *channel_open_heartbeats(const struct host *host, const Vgpu__Welcome *welcome)
{
    int64_t deadline = vgpu_now() + PATIENCE;
    int fd = wire_connect(host->address);
    greet(fd, welcome, VGPU__TRANSPORT__TRANSPORT_TLS, VGPU__PURPOSE__PURPOSE_HEARTBEAT);
    uint8_t answer[VGPU_FRAME_HEADER_BYTES];
    cr_assert_eq(vgpu_socket_receive(fd, answer, sizeof answer, deadline), VGPU_OK);
    cr_assert(vgpu_control_is_bare(answer, sizeof answer, VGPU__CONTROL_METHOD__CONTROL_PROCEED));
    struct vgpu_session_key key;
    memcpy(key.bytes, welcome->session_key.data, sizeof key.bytes);
    SSL *tls;
    cr_assert_eq(vgpu_session_key_connect(&key, fd, deadline, &tls), VGPU_OK);
    return keep(tls, release_tls);
}

void channel_acknowledge(const struct vgpu_channel *channel, SSL *heartbeats)
{
    struct vgpu_heartbeat heartbeat = vgpu_streams_heartbeat(channel->transport, 0);
    heartbeat.attempt = 1;
    cr_assert_eq(vgpu_tls_send(heartbeats, &heartbeat, sizeof heartbeat, vgpu_now() + PATIENCE),
                 VGPU_OK);
}

struct vgpu_outgoing channel_call(uint16_t method, const ProtobufCMessage *request)
{
    uint8_t *bytes = keep(malloc(protobuf_c_message_get_packed_size(request) + 1), free);
    return (struct vgpu_outgoing){.method = method,
                                  .message = bytes,
                                  .message_size = protobuf_c_message_pack(request, bytes)};
}

static void release_reply(void *reply)
{
    protobuf_c_message_free_unpacked(reply, NULL);
}

void *channel_reply(struct vgpu_channel *channel)
{
    struct vgpu_frame frame = {0};
    const void *bytes = NULL;
    while (!(frame.flags & VGPU_FRAME_REPLY)) {
        if (vgpu_channel_peek(channel, &frame) || vgpu_channel_take(channel, &bytes))
            cr_assert_fail("the session ended: %s", vgpu_status_text(channel->failure));
    }
    const ProtobufCMessageDescriptor *type = frame_type(&frame, false);
    return keep(protobuf_c_message_unpack(type ? type : &vgpu__cuda__status__descriptor, NULL,
                                          frame.message_size, bytes),
                release_reply);
}

CUresult channel_wait(struct vgpu_channel *channel, struct vgpu_outgoing call)
{
    call.flags = VGPU_FRAME_WAITED;
    cr_assert_eq(vgpu_channel_send(channel, &call), VGPU_OK);
    return (CUresult)((const Vgpu__Cuda__Status *)channel_reply(channel))->result;
}

void channel_enter_context(struct vgpu_channel *channel, uint32_t lane)
{
    Vgpu__Cuda__CuDevicePrimaryCtxRetainRequest retain =
        VGPU__CUDA__CU_DEVICE_PRIMARY_CTX_RETAIN_REQUEST__INIT;
    Vgpu__Cuda__VgpuLaneSetContextRequest set = VGPU__CUDA__VGPU_LANE_SET_CONTEXT_REQUEST__INIT;
    retain.id = set.id = vgpu_id(0, VGPU_CONTEXT, 1, 0);
    struct vgpu_outgoing calls[] = {
        channel_call(VGPU__CUDA__METHOD__METHOD_cuDevicePrimaryCtxRetain, &retain.base),
        channel_call(VGPU__CUDA__METHOD__METHOD_vgpuLaneSetContext, &set.base)};
    for (size_t i = 0; i < VGPU_COUNT(calls); i++) {
        calls[i].lane = lane;
        cr_assert_eq(channel_wait(channel, calls[i]), CUDA_SUCCESS);
    }
}
