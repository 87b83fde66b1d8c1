#include "host/daemon/session/dialer.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/base/socket.h"
#include "codec/wire/objects.h"
#include "host/common/worker_ipc.h"

enum {
    SILENCE_MAX = 10 /* seconds */
};

static const struct timeval STEP_TIME = {.tv_sec = 2};

/* An honest worker dials each host once, and again every 10 s at most. */
#define DIAL_COST (VGPU_SECOND / 2)
#define DIAL_BURST (2 * VGPU_HOST_MAX * DIAL_COST)

struct vgpu_link_dialer {
    LIST_ENTRY(vgpu_link_dialer) place;
    struct vgpu_host_session *session;
    uint32_t host;
    int fd;
    struct event *ready;
    char address[VGPU_ADDRESS_TEXT_BYTES];
};

static void answer(struct vgpu_host_session *session, uint32_t host, int fd)
{
    Vgpu__WorkerDial message = VGPU__WORKER_DIAL__INIT;
    message.host = host;
    if (vgpu_worker_ipc_send(session->ipc, VGPU__CONTROL_METHOD__CONTROL_WORKER_DIAL, &message.base,
                             fd, 0) != VGPU_OK)
        vgpu_session_end(session, "its worker broke the protocol");
}

static void destroy(struct vgpu_link_dialer *dialer)
{
    LIST_REMOVE(dialer, place);
    if (dialer->ready)
        event_free(dialer->ready);
    vgpu_close(&dialer->fd);
    free(dialer);
}

static void finish(struct vgpu_link_dialer *dialer, bool is_host)
{
    struct vgpu_host_session *session = dialer->session;
    uint32_t host = dialer->host;
    vgpu_log(VGPU_LOG_INFO, "session %" PRIu64 ": %s at %s", session->number,
             is_host ? "linking to the host" : "copies pass through the client, as no host answers",
             dialer->address);
    int fd = dialer->fd;
    dialer->fd = -1;
    destroy(dialer);
    answer(session, host, is_host ? fd : -1);
    vgpu_close(&fd);
}

static bool await(struct vgpu_link_dialer *dialer, short what, event_callback_fn next)
{
    if (dialer->ready)
        event_free(dialer->ready);
    dialer->ready = event_new(dialer->session->machine->events, dialer->fd, what, next, dialer);
    return dialer->ready && event_add(dialer->ready, &STEP_TIME) == 0;
}

static void on_answer(evutil_socket_t fd, short what, void *dialer)
{
    (void)what;
    uint8_t bytes[VGPU_FRAME_HEADER_BYTES];
    setsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &(int){1}, sizeof(int));
    finish(dialer,
           vgpu_socket_receive(fd, bytes, sizeof bytes, 0) == VGPU_OK &&
               vgpu_control_is_bare(bytes, sizeof bytes, VGPU__CONTROL_METHOD__CONTROL_PROCEED));
}

static void on_connected(evutil_socket_t fd, short what, void *dialer)
{
    uint8_t bytes[VGPU_GREETING_BYTES];
    vgpu_greeting_encode(&(struct vgpu_greeting){.purpose = VGPU__PURPOSE__PURPOSE_PROBE}, bytes);
    setsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &(int){VGPU_FRAME_HEADER_BYTES}, sizeof(int));
    if (what != EV_WRITE || vgpu_socket_send(fd, bytes, sizeof bytes, 0) != VGPU_OK ||
        !await(dialer, EV_READ, on_answer))
        finish(dialer, false);
}

/* A silent host link is given up soon, since the client can stand in for it. */
void vgpu_link_dialer_tune(const struct vgpu_host_config *config, int fd)
{
    unsigned silence = config->peer_timeout < SILENCE_MAX ? config->peer_timeout : SILENCE_MAX;
    vgpu_tcp_tune(fd, silence);
    vgpu_tcp_limit(fd, silence);
}

static bool connect_to(struct vgpu_link_dialer *dialer)
{
    const struct vgpu_host_session *session = dialer->session;
    struct sockaddr_storage address;
    socklen_t size;
    /* This machine's own services are no remote client's to look for. */
    bool is_near = strcmp(session->client.address, "local") == 0 ||
                   (vgpu_address_parse(session->client.address, &address, &size) &&
                    vgpu_address_scope(&address) == VGPU_SCOPE_LOOPBACK);
    if (!vgpu_address_parse(dialer->address, &address, &size) ||
        vgpu_address_scope(&address) < (is_near ? VGPU_SCOPE_LOOPBACK : VGPU_SCOPE_ROUTED))
        return false;
    dialer->fd = socket(address.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    vgpu_link_dialer_tune(session->machine->config, dialer->fd);
    return dialer->fd >= 0 &&
           (connect(dialer->fd, (struct sockaddr *)&address, size) == 0 || errno == EINPROGRESS) &&
           await(dialer, EV_WRITE, on_connected);
}

void vgpu_link_dialer_start(struct vgpu_host_session *session, const Vgpu__WorkerDial *request)
{
    int64_t now = vgpu_now(),
            debt = session->dials_paid_by > now ? session->dials_paid_by - now : 0;
    struct vgpu_link_dialer *dialer =
        debt < DIAL_BURST && vgpu_session_may_link(session) ? malloc(sizeof *dialer) : NULL;
    if (!dialer) {
        answer(session, request->host, -1);
        return;
    }
    session->dials_paid_by = now + debt + DIAL_COST;
    *dialer = (struct vgpu_link_dialer){.session = session, .host = request->host, .fd = -1};
    snprintf(dialer->address, sizeof dialer->address, "%s", request->address);
    LIST_INSERT_HEAD(&session->dialers, dialer, place);
    if (!connect_to(dialer))
        finish(dialer, false);
}

void vgpu_link_dialers_cancel(struct vgpu_host_session *session)
{
    for (struct vgpu_link_dialer *dialer = LIST_FIRST(&session->dialers), *next; dialer;
         dialer = next) {
        next = LIST_NEXT(dialer, place);
        destroy(dialer);
    }
}

void vgpu_link_dialers_give_up(struct vgpu_host_session *session)
{
    /* An answer that fails ends the session, which cancels the rest. */
    for (struct vgpu_link_dialer *dialer = LIST_FIRST(&session->dialers), *next;
         dialer && session->state < VGPU_SESSION_ENDING; dialer = next) {
        next = LIST_NEXT(dialer, place);
        finish(dialer, false);
    }
}
