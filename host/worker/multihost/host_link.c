#include "host/worker/multihost/host_link.h"

#include <openssl/hmac.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/base/socket.h"
#include "codec/base/thread.h"
#include "host/common/worker_ipc.h"
#include "host/worker/multihost/transfer_engine.h"
#include "proto/cuda_coders.h"
#include "proto/worker_bodies.h"

#define HANDSHAKE_TIME (3 * VGPU_SECOND)
#define DIAL_INTERVAL (10 * VGPU_SECOND)

struct vgpu_host_link {
    struct vgpu_host_links *links;
    uint64_t number;
    unsigned host; /* VGPU_HOST_MAX until an incoming link has named its host */
    bool is_dialled, is_open, is_over;
    int fd; /* this and `tls` go to the transport */
    SSL *tls;
    struct vgpu_transport *transport;
    struct vgpu_channel channel;
    struct vgpu_arena arena;
    unsigned char bytes[VGPU_CHUNK_BYTES];
};

static void lock(const struct vgpu_session *session)
{
    pthread_mutex_lock(&session->engine->lock);
}

static void unlock(const struct vgpu_session *session)
{
    pthread_mutex_unlock(&session->engine->lock);
}

static void dial(struct vgpu_host_links *links, unsigned host)
{
    struct vgpu_remote_host *remote = &links->hosts[host];
    if (!remote->address[0] || remote->is_dialling || vgpu_now() < remote->next_dial)
        return;
    Vgpu__WorkerDial request = VGPU__WORKER_DIAL__INIT;
    request.host = host;
    request.address = remote->address;
    remote->next_dial = vgpu_now() + DIAL_INTERVAL;
    remote->is_dialling =
        vgpu_worker_ipc_send(VGPU_WORKER_IPC_FD, VGPU__CONTROL_METHOD__CONTROL_WORKER_DIAL,
                             &request.base, -1, 0) == VGPU_OK;
}

/* With the tenant's name in it, so that another tenant's worker can't prove it even if told it. */
CUresult vgpu_serve_vgpuHostLinkKey(struct vgpu_job *job, const vgpuToken *secret)
{
    VGPU_CUDA_TRY(vgpu_transfer_engine_start(job->session));
    struct vgpu_host_links *links = &job->session->engine->links;
    const char *tenant = job->session->tenancy.name;
    if (!secret || links->has_key)
        return CUDA_ERROR_INVALID_VALUE;
    lock(job->session);
    links->has_key = HMAC(EVP_sha256(), secret->bytes, sizeof secret->bytes,
                          (const unsigned char *)tenant, strlen(tenant), links->key.bytes, NULL);
    unlock(job->session);
    return links->has_key ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult vgpu_serve_vgpuHostLinkOpen(struct vgpu_job *job, unsigned int host, const char *address,
                                     const void *session, size_t size)
{
    struct vgpu_host_links *links = job->session->engine ? &job->session->engine->links : NULL;
    if (!links || !links->has_key || host >= VGPU_HOST_MAX || !address || !session ||
        strlen(address) >= VGPU_ADDRESS_TEXT_BYTES || size != VGPU_SESSION_ID_BYTES)
        return CUDA_ERROR_INVALID_VALUE;
    lock(job->session);
    snprintf(links->hosts[host].address, VGPU_ADDRESS_TEXT_BYTES, "%s", address);
    memcpy(links->hosts[host].session_id, session, size);
    dial(links, host);
    unlock(job->session);
    return CUDA_SUCCESS;
}

static struct vgpu_host_link *find(const struct vgpu_host_links *links, uint64_t number)
{
    struct vgpu_host_link *link = links->links[number % VGPU_HOST_LINK_MAX];
    return link && link->number == number && link->is_open ? link : NULL;
}

bool vgpu_host_links_is_open(const struct vgpu_host_links *links, uint64_t link)
{
    return link == VGPU_THROUGH_CLIENT || find(links, link);
}

bool vgpu_host_links_choose(struct vgpu_host_links *links, unsigned host, uint64_t *link)
{
    for (size_t i = 0; i < VGPU_HOST_LINK_MAX; i++) {
        if (links->links[i] && links->links[i]->is_open && links->links[i]->host == host) {
            *link = links->links[i]->number;
            return true;
        }
    }
    dial(links, host);
    if (links->hosts[host].is_dialling && !links->hosts[host].has_failed)
        return false;
    *link = VGPU_THROUGH_CLIENT;
    return true;
}

static vgpu_status send_on(struct vgpu_channel *channel, struct vgpu_arena *arena,
                           const vgpuPacket *packet, const void *bytes, size_t size)
{
    struct vgpu_coder coder = {.arena = arena, .name = "a packet"};
    Vgpu__Cuda__VgpuPacketOutRequest notification = VGPU__CUDA__VGPU_PACKET_OUT_REQUEST__INIT;
    notification.packet = vgpu_pack_VgpuPacket(&coder, packet);
    struct vgpu_outgoing frame = {
        .method = VGPU__CUDA__METHOD__METHOD_vgpuPacketOut, .bulk = bytes, .bulk_size = size};
    frame.message = vgpu_coder_serialize(&coder, &notification.base, &frame.message_size);
    vgpu_status status =
        frame.message && !coder.error ? vgpu_channel_send(channel, &frame) : VGPU_NO_MEMORY;
    vgpu_arena_rewind(arena, 0);
    return status == VGPU_OK ? VGPU_OK : vgpu_channel_fail(channel, status);
}

void vgpu_host_links_send(struct vgpu_job *job, uint64_t number, const vgpuPacket *packet,
                          const void *bytes, size_t size)
{
    struct vgpu_host_link *link = find(&job->session->engine->links, number);
    if (!link && number != VGPU_THROUGH_CLIENT)
        return;
    unlock(job->session);
    vgpu_status status = send_on(link ? &link->channel : &job->session->channel,
                                 &job->runner->arena, packet, bytes, size);
    if (status != VGPU_OK && !link)
        vgpu_session_end(status);
    lock(job->session);
}

static void destroy(struct vgpu_host_link *link)
{
    if (link->channel.buffer)
        vgpu_channel_fini(&link->channel);
    if (link->transport)
        link->transport->ops->destroy(link->transport);
    SSL_free(link->tls);
    vgpu_close(&link->fd);
    vgpu_arena_fini(&link->arena);
    free(link);
}

void vgpu_host_links_sweep(struct vgpu_host_links *links)
{
    for (size_t i = 0; i < VGPU_HOST_LINK_MAX; i++) {
        if (links->links[i] && links->links[i]->is_over) {
            destroy(links->links[i]);
            links->links[i] = NULL;
        }
    }
}

static vgpu_status greet(struct vgpu_host_link *link, int64_t deadline)
{
    struct vgpu_greeting greeting = {VGPU_PROTOCOL_NEWEST,
                                     VGPU__TRANSPORT__TRANSPORT_TLS,
                                     VGPU__PURPOSE__PURPOSE_HOST_LINK,
                                     {0}};
    lock(link->links->session);
    memcpy(greeting.session_id, link->links->hosts[link->host].session_id,
           sizeof greeting.session_id);
    unlock(link->links->session);
    vgpu_greeting_encode(&greeting, link->bytes);
    VGPU_TRY(vgpu_socket_send(link->fd, link->bytes, VGPU_GREETING_BYTES, deadline));
    VGPU_TRY(vgpu_socket_receive(link->fd, link->bytes, VGPU_FRAME_HEADER_BYTES, deadline));
    if (!vgpu_control_is_bare(link->bytes, VGPU_FRAME_HEADER_BYTES,
                              VGPU__CONTROL_METHOD__CONTROL_PROCEED))
        return VGPU_DENIED;
    return vgpu_session_key_connect(&link->links->key, link->fd, deadline, &link->tls);
}

/* The dialling side's first packet has no ticket, and says which host it is. */
static vgpu_status open_link(struct vgpu_host_link *link)
{
    int64_t deadline = vgpu_now() + HANDSHAKE_TIME;
    if (link->is_dialled)
        VGPU_TRY(greet(link, deadline));
    int fd = link->fd;
    SSL *tls = link->tls;
    link->fd = -1;
    link->tls = NULL;
    VGPU_TRY(vgpu_transport_tls.create(VGPU_SIDE_WORKER, fd, tls, deadline, &link->transport));
    VGPU_TRY(vgpu_channel_init(&link->channel, link->transport));
    vgpuPacket first = {.host = link->links->session->host_index};
    return link->is_dialled ? send_on(&link->channel, &link->arena, &first, NULL, 0) : VGPU_OK;
}

static vgpu_status read_packet(struct vgpu_host_link *link)
{
    struct vgpu_frame frame;
    const void *message;
    struct vgpu_coder coder = {.arena = &link->arena, .name = "a packet"};
    vgpu_arena_rewind(&link->arena, 0);
    VGPU_TRY(vgpu_channel_peek(&link->channel, &frame));
    VGPU_TRY(vgpu_channel_take(&link->channel, &message));
    if (frame.method != VGPU__CUDA__METHOD__METHOD_vgpuPacketOut)
        return VGPU_OK;
    const Vgpu__Cuda__VgpuPacketOutRequest *notification = (const void *)vgpu_coder_parse(
        &coder, &vgpu__cuda__vgpu_packet_out_request__descriptor, message, frame.message_size);
    if (!notification || !notification->packet || frame.bulk_size > sizeof link->bytes)
        return VGPU_PROTOCOL;
    vgpuPacket packet = {0};
    vgpu_unpack_VgpuPacket(&coder, notification->packet, &packet);
    VGPU_TRY(vgpu_channel_read_bulk(&link->channel, link->bytes, frame.bulk_size));
    struct vgpu_session *session = link->links->session;
    lock(session);
    bool is_first = link->host == VGPU_HOST_MAX;
    if (is_first && packet.host < VGPU_HOST_MAX)
        link->host = packet.host;
    bool is_good = is_first || vgpu_transfer_engine_take(session->engine, link->number, &packet,
                                                         link->bytes, frame.bulk_size);
    unlock(session);
    return is_good ? VGPU_OK : VGPU_PROTOCOL;
}

static void note_dialled(struct vgpu_host_links *links, unsigned host, bool has_failed)
{
    links->hosts[host].is_dialling = false;
    links->hosts[host].has_failed = has_failed;
    vgpu_transfer_engine_wake(links->session->engine);
}

static void *read_link(void *argument)
{
    struct vgpu_host_link *link = argument;
    struct vgpu_session *session = link->links->session;
    vgpu_status status = open_link(link);
    lock(session);
    link->is_open = status == VGPU_OK;
    if (link->is_dialled)
        note_dialled(link->links, link->host, !link->is_open);
    unlock(session);
    if (status == VGPU_OK)
        vgpu_log(VGPU_LOG_INFO, "a link to another host's worker is open");
    while (status == VGPU_OK)
        status = read_packet(link);
    vgpu_log(VGPU_LOG_INFO, "a link to another host's worker ends: %s", vgpu_status_text(status));
    if (link->channel.buffer)
        vgpu_channel_fail(&link->channel, status);
    lock(session);
    link->is_open = false;
    link->is_over = true;
    vgpu_transfer_engine_wake(session->engine);
    unlock(session);
    return NULL;
}

/* With the lock held. Takes over `fd` and `tls`, which is null for a link that we dialled. */
static bool start(struct vgpu_host_links *links, unsigned host, int fd, SSL *tls)
{
    struct vgpu_host_link *link = calloc(1, sizeof *link);
    if (!link) {
        SSL_free(tls);
        vgpu_close(&fd);
        return false;
    }
    link->links = links;
    link->host = host;
    link->is_dialled = !tls;
    link->fd = fd;
    link->tls = tls;
    for (size_t i = 0; i < VGPU_HOST_LINK_MAX; i++) {
        link->number = ++links->last_number;
        if (links->links[link->number % VGPU_HOST_LINK_MAX])
            continue;
        if (vgpu_thread_start("vgpu-host-link", read_link, link) != VGPU_OK)
            break;
        links->links[link->number % VGPU_HOST_LINK_MAX] = link;
        return true;
    }
    destroy(link);
    return false;
}

const struct vgpu_session_key *vgpu_host_links_key(struct vgpu_session *session)
{
    if (!session->engine)
        return NULL;
    lock(session);
    const struct vgpu_host_links *links = &session->engine->links;
    const struct vgpu_session_key *key = links->has_key ? &links->key : NULL;
    unlock(session);
    return key;
}

void vgpu_host_links_take_dialled(struct vgpu_session *session, unsigned host, int fd)
{
    if (!session->engine || host >= VGPU_HOST_MAX) {
        vgpu_close(&fd);
        return;
    }
    lock(session);
    if (fd < 0 || !start(&session->engine->links, host, fd, NULL))
        note_dialled(&session->engine->links, host, true);
    unlock(session);
}

void vgpu_host_links_take_incoming(struct vgpu_session *session, int fd, SSL *tls)
{
    lock(session);
    start(&session->engine->links, VGPU_HOST_MAX, fd, tls);
    unlock(session);
}
