#include "stub/client/control.h"

#include <stdlib.h>
#include <string.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/base/socket.h"

/* The host sends its reason before it closes the channel, but over another connection. */
#define REASON_TIMEOUT (100 * VGPU_MILLISECOND)

vgpu_status vgpu_control_greet(const struct vgpu_control *control, int fd, uint32_t transport,
                               uint32_t purpose, int64_t deadline)
{
    struct vgpu_greeting greeting = {.version = control->version,
                                     .transport = (uint16_t)transport,
                                     .purpose = (uint16_t)purpose};
    memcpy(greeting.session_id,
           purpose == VGPU__PURPOSE__PURPOSE_LIVENESS_SOCKET ? control->liveness_socket_secret
                                                             : control->session_id,
           sizeof greeting.session_id);
    uint8_t bytes[VGPU_GREETING_BYTES];
    vgpu_greeting_encode(&greeting, bytes);
    return vgpu_socket_send(fd, bytes, sizeof bytes, deadline);
}

void vgpu_control_say_farewell(struct vgpu_control *control)
{
    if (control->connection.fd >= 0 &&
        vgpu_control_connection_send(&control->connection, VGPU__CONTROL_METHOD__CONTROL_FAREWELL,
                                     NULL, 0) != VGPU_OK)
        vgpu_log(VGPU_LOG_TRACE, "the control connection was gone before the farewell");
    vgpu_close(&control->connection.fd);
}

bool vgpu_control_receive_reason(struct vgpu_control *control, struct vgpu_error *why)
{
    ProtobufCMessage *message = NULL;
    bool has_spoken = control->connection.fd >= 0 &&
                      vgpu_control_connection_receive(
                          &control->connection, vgpu_now() + REASON_TIMEOUT, &message) == VGPU_OK &&
                      message->descriptor == &vgpu__refusal__descriptor;
    if (has_spoken)
        vgpu_explain(why, "%s", ((const Vgpu__Refusal *)message)->text);
    vgpu_control_connection_free_message(message);
    return has_spoken;
}

void vgpu_control_destroy(struct vgpu_control *control)
{
    if (!control)
        return;
    vgpu_control_connection_fini(&control->connection);
    vgpu__capacity__free_unpacked(control->capacity, NULL);
    explicit_bzero(&control->key, sizeof control->key);
    free(control);
}
