#include "stub/client/control_connection.h"

#include <openssl/ssl.h>
#include <string.h>

#include "codec/base/socket.h"
#include "codec/wire/frame.h"
#include "codec/wire/greeting.h"

/* As long as a greeting, so that a host reads it as a bad one and hangs up. */
static const char MARK[VGPU_GREETING_BYTES] = "VGPUSIDE";

static const ProtobufCMessageDescriptor *const MESSAGES[] = {
    [VGPU__CONTROL_METHOD__CONTROL_HELLO] = &vgpu__hello__descriptor,
    [VGPU__CONTROL_METHOD__CONTROL_WELCOME] = &vgpu__welcome__descriptor,
    [VGPU__CONTROL_METHOD__CONTROL_REFUSAL] = &vgpu__refusal__descriptor,
    [VGPU__CONTROL_METHOD__CONTROL_LIVENESS_CHECK] = &vgpu__liveness_check__descriptor,
    [VGPU__CONTROL_METHOD__CONTROL_CAPACITY] = &vgpu__capacity__descriptor,
    [VGPU__CONTROL_METHOD__CONTROL_PLACE] = &vgpu__place__descriptor,
    [VGPU__CONTROL_METHOD__CONTROL_CHECK] = &vgpu__check__descriptor,
    [VGPU__CONTROL_METHOD__CONTROL_VERDICT] = &vgpu__verdict__descriptor,
};

void vgpu_control_connection_fini(struct vgpu_control_connection *control)
{
    SSL_free(control->tls);
    control->tls = NULL;
    vgpu_close(&control->fd);
}

vgpu_status vgpu_control_connection_trade_marks(struct vgpu_control_connection *control,
                                                int64_t deadline)
{
    char theirs[sizeof MARK];
    VGPU_TRY(vgpu_socket_send(control->fd, MARK, sizeof MARK, deadline));
    VGPU_TRY(vgpu_socket_receive(control->fd, theirs, sizeof theirs, deadline));
    return memcmp(theirs, MARK, strlen(MARK)) == 0 ? VGPU_OK : VGPU_PROTOCOL;
}

vgpu_status vgpu_control_connection_send(struct vgpu_control_connection *control, uint16_t method,
                                         const ProtobufCMessage *message, int64_t deadline)
{
    struct vgpu_control_frame frame;
    VGPU_TRY(vgpu_control_encode(method, message, &frame));
    vgpu_status status = control->tls
                             ? vgpu_tls_send(control->tls, frame.bytes, frame.size, deadline)
                             : vgpu_socket_send(control->fd, frame.bytes, frame.size, deadline);
    explicit_bzero(frame.bytes, frame.size);
    return status;
}

static vgpu_status receive_bytes(struct vgpu_control_connection *control, void *bytes, size_t size,
                                 int64_t deadline)
{
    return control->tls ? vgpu_tls_receive(control->tls, bytes, size, &(size_t){0}, deadline)
                        : vgpu_socket_receive(control->fd, bytes, size, deadline);
}

static ProtobufCMessage *unpack(const struct vgpu_frame *frame, const uint8_t *bytes)
{
    if (frame->method >= VGPU_COUNT(MESSAGES) || !MESSAGES[frame->method])
        return NULL;
    return protobuf_c_message_unpack(MESSAGES[frame->method], NULL, frame->message_size, bytes);
}

vgpu_status vgpu_control_connection_read_on(struct vgpu_control_connection *control,
                                            struct vgpu_control_frame *input,
                                            ProtobufCMessage **message)
{
    struct vgpu_frame frame;
    VGPU_TRY(
        vgpu_tls_receive(control->tls, input->bytes, VGPU_FRAME_HEADER_BYTES, &input->size, 0));
    VGPU_TRY(vgpu_control_decode(input->bytes, &frame));
    VGPU_TRY(vgpu_tls_receive(control->tls, input->bytes,
                              VGPU_FRAME_HEADER_BYTES + frame.message_size, &input->size, 0));
    *message = unpack(&frame, input->bytes + VGPU_FRAME_HEADER_BYTES);
    return *message ? VGPU_OK : VGPU_PROTOCOL;
}

vgpu_status vgpu_control_connection_receive(struct vgpu_control_connection *control,
                                            int64_t deadline, ProtobufCMessage **message)
{
    uint8_t bytes[VGPU_CONTROL_MESSAGE_MAX];
    struct vgpu_frame frame;
    *message = NULL;
    VGPU_TRY(receive_bytes(control, bytes, VGPU_FRAME_HEADER_BYTES, deadline));
    VGPU_TRY(vgpu_control_decode(bytes, &frame));
    vgpu_status status = receive_bytes(control, bytes, frame.message_size, deadline);
    if (status == VGPU_OK)
        *message = unpack(&frame, bytes);
    explicit_bzero(bytes, frame.message_size);
    return status == VGPU_OK && !*message ? VGPU_PROTOCOL : status;
}

vgpu_status vgpu_control_connection_ask(struct vgpu_control_connection *control, uint16_t method,
                                        const ProtobufCMessage *message, int64_t deadline,
                                        ProtobufCMessage **answer)
{
    *answer = NULL;
    /* In TLS 1.3 the host judges our certificate after our side of the handshake is over. It may
     * have hung up by now, and the alert that says why is still there to read. */
    vgpu_status sent = vgpu_control_connection_send(control, method, message, deadline);
    if (sent != VGPU_CLOSED)
        VGPU_TRY(sent);
    return vgpu_control_connection_receive(control, deadline, answer);
}

void vgpu_control_connection_free_message(ProtobufCMessage *message)
{
    if (message && message->descriptor == &vgpu__welcome__descriptor) {
        ProtobufCBinaryData key = ((Vgpu__Welcome *)message)->session_key;
        if (key.len)
            explicit_bzero(key.data, key.len);
    }
    protobuf_c_message_free_unpacked(message, NULL);
}
