#include "stub/client/rejoin.h"

#include "codec/base/socket.h"
#include "codec/wire/frame.h"

#define LIVENESS_SOCKET_TIMEOUT (250 * VGPU_MILLISECOND)

vgpu_status vgpu_rejoin_read_answer(int fd, int64_t deadline, struct vgpu_error *why)
{
    struct vgpu_control_frame buffer;
    struct vgpu_frame frame;
    VGPU_TRY(vgpu_socket_receive(fd, buffer.bytes, VGPU_FRAME_HEADER_BYTES, deadline));
    VGPU_TRY(vgpu_control_decode(buffer.bytes, &frame));
    VGPU_TRY(vgpu_socket_receive(fd, buffer.bytes, frame.message_size, deadline));
    if (frame.method == VGPU__CONTROL_METHOD__CONTROL_PROCEED)
        return VGPU_OK;
    if (frame.method != VGPU__CONTROL_METHOD__CONTROL_REFUSAL)
        return VGPU_PROTOCOL;
    Vgpu__Refusal *refusal = vgpu__refusal__unpack(NULL, frame.message_size, buffer.bytes);
    if (!refusal)
        return VGPU_PROTOCOL;
    vgpu_explain(why, "%s", refusal->text);
    vgpu__refusal__free_unpacked(refusal, NULL);
    return VGPU_NOT_FOUND;
}

static vgpu_status introduce(struct vgpu_control_connection *out,
                             const struct vgpu_control *control, Vgpu__Purpose purpose,
                             struct vgpu_heartbeat *heartbeat, int64_t deadline,
                             struct vgpu_error *why)
{
    VGPU_TRY(
        vgpu_control_greet(control, out->fd, VGPU__TRANSPORT__TRANSPORT_TLS, purpose, deadline));
    VGPU_TRY(vgpu_rejoin_read_answer(out->fd, deadline, why));
    VGPU_TRY(vgpu_session_key_connect(&control->key, out->fd, deadline, &out->tls));
    heartbeat->stamp = vgpu_now();
    VGPU_TRY(vgpu_tls_send(out->tls, heartbeat, sizeof *heartbeat, deadline));
    if (purpose == VGPU__PURPOSE__PURPOSE_STRIPE)
        return vgpu_rejoin_read_answer(out->fd, deadline, why);
    return vgpu_tls_receive(out->tls, heartbeat, sizeof *heartbeat, &(size_t){0}, deadline);
}

vgpu_status vgpu_rejoin(struct vgpu_control_connection *out, const struct vgpu_control *control,
                        struct vgpu_dialer *dialer, Vgpu__Purpose purpose,
                        struct vgpu_heartbeat *heartbeat, int64_t deadline, struct vgpu_error *why)
{
    out->tls = NULL;
    /* What refuses now may be a tunnel that is starting again. */
    if (vgpu_dial(dialer, deadline, &out->fd, NULL) != VGPU_OK)
        return VGPU_CLOSED;
    vgpu_status status = introduce(out, control, purpose, heartbeat, deadline, why);
    if (status != VGPU_OK)
        vgpu_control_connection_fini(out);
    return status;
}

vgpu_status vgpu_rejoin_resume(struct vgpu_control_connection *connection,
                               struct vgpu_resumable *stream, uint64_t received)
{
    int fd = connection->fd;
    connection->fd = -1;
    vgpu_control_connection_fini(connection);
    vgpu_status status = vgpu_resumable_resume(stream, fd, received);
    if (status == VGPU_PROTOCOL)
        vgpu_resumable_shutdown(stream);
    return status;
}

/* Never by the dialer's path, which may be a tunnel's, whose hang-up is nobody's death. */
int vgpu_liveness_socket_open(const struct vgpu_control *control)
{
    int fd = vgpu_unix_connect(control->socket_path, 0);
    if (fd >= 0 && vgpu_control_greet(control, fd, VGPU__TRANSPORT__TRANSPORT_NONE,
                                      VGPU__PURPOSE__PURPOSE_LIVENESS_SOCKET, 0) != VGPU_OK)
        vgpu_close(&fd);
    /* Or a daemon that died before it answered would pass for another host's. */
    if (fd >= 0)
        vgpu_poll(&(struct pollfd){fd, POLLIN, 0}, 1, vgpu_now() + LIVENESS_SOCKET_TIMEOUT);
    return fd;
}
