#include "host/daemon/session/dialler.h"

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

struct vgpu_dialler {
    LIST_ENTRY(vgpu_dialler) place;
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

static void destroy(struct vgpu_dialler *dialler)
{
    LIST_REMOVE(dialler, place);
    if (dialler->ready)
        event_free(dialler->ready);
    vgpu_close(&dialler->fd);
    free(dialler);
}

static void finish(struct vgpu_dialler *dialler, bool is_host)
{
    struct vgpu_host_session *session = dialler->session;
    uint32_t host = dialler->host;
    vgpu_log(VGPU_LOG_INFO, "session %" PRIu64 ": %s at %s", session->number,
             is_host ? "linking to the host" : "copies pass through the client, as no host answers",
             dialler->address);
    int fd = dialler->fd;
    dialler->fd = -1;
    destroy(dialler);
    answer(session, host, is_host ? fd : -1);
    vgpu_close(&fd);
}

static bool await(struct vgpu_dialler *dialler, short what, event_callback_fn next)
{
    if (dialler->ready)
        event_free(dialler->ready);
    dialler->ready = event_new(dialler->session->machine->events, dialler->fd, what, next, dialler);
    return dialler->ready && event_add(dialler->ready, &STEP_TIME) == 0;
}

static void on_answer(evutil_socket_t fd, short what, void *dialler)
{
    (void)what;
    uint8_t bytes[VGPU_FRAME_HEADER_BYTES];
    setsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &(int){1}, sizeof(int));
    finish(dialler,
           vgpu_socket_receive(fd, bytes, sizeof bytes, 0) == VGPU_OK &&
               vgpu_control_is_bare(bytes, sizeof bytes, VGPU__CONTROL_METHOD__CONTROL_PROCEED));
}

static void on_connected(evutil_socket_t fd, short what, void *dialler)
{
    uint8_t bytes[VGPU_GREETING_BYTES];
    vgpu_greeting_encode(&(struct vgpu_greeting){.purpose = VGPU__PURPOSE__PURPOSE_PROBE}, bytes);
    setsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &(int){VGPU_FRAME_HEADER_BYTES}, sizeof(int));
    if (what != EV_WRITE || vgpu_socket_send(fd, bytes, sizeof bytes, 0) != VGPU_OK ||
        !await(dialler, EV_READ, on_answer))
        finish(dialler, false);
}

/* A silent host link is given up soon, since the client can stand in for it. */
void vgpu_dialler_tune(const struct vgpu_host_config *config, int fd)
{
    unsigned silence = config->peer_timeout < SILENCE_MAX ? config->peer_timeout : SILENCE_MAX;
    vgpu_tcp_tune(fd, silence);
    vgpu_tcp_limit(fd, silence);
}

static bool connect_to(struct vgpu_dialler *dialler)
{
    const struct vgpu_host_session *session = dialler->session;
    struct sockaddr_storage address;
    socklen_t size;
    /* This machine's own services are no remote client's to look for. */
    bool is_near = strcmp(session->client.address, "local") == 0 ||
                   (vgpu_address_parse(session->client.address, &address, &size) &&
                    vgpu_address_scope(&address) == VGPU_SCOPE_LOOPBACK);
    if (!vgpu_address_parse(dialler->address, &address, &size) ||
        vgpu_address_scope(&address) < (is_near ? VGPU_SCOPE_LOOPBACK : VGPU_SCOPE_ROUTED))
        return false;
    dialler->fd = socket(address.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    vgpu_dialler_tune(session->machine->config, dialler->fd);
    return dialler->fd >= 0 &&
           (connect(dialler->fd, (struct sockaddr *)&address, size) == 0 || errno == EINPROGRESS) &&
           await(dialler, EV_WRITE, on_connected);
}

void vgpu_dialler_start(struct vgpu_host_session *session, const Vgpu__WorkerDial *request)
{
    int64_t now = vgpu_now(),
            debt = session->dials_paid_by > now ? session->dials_paid_by - now : 0;
    struct vgpu_dialler *dialler =
        debt < DIAL_BURST && vgpu_session_may_link(session) ? malloc(sizeof *dialler) : NULL;
    if (!dialler) {
        answer(session, request->host, -1);
        return;
    }
    session->dials_paid_by = now + debt + DIAL_COST;
    *dialler = (struct vgpu_dialler){.session = session, .host = request->host, .fd = -1};
    snprintf(dialler->address, sizeof dialler->address, "%s", request->address);
    LIST_INSERT_HEAD(&session->diallers, dialler, place);
    if (!connect_to(dialler))
        finish(dialler, false);
}

void vgpu_diallers_cancel(struct vgpu_host_session *session)
{
    for (struct vgpu_dialler *dialler = LIST_FIRST(&session->diallers), *next; dialler;
         dialler = next) {
        next = LIST_NEXT(dialler, place);
        destroy(dialler);
    }
}
