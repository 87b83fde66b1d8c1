#include "host/worker/multihost/peer.h"

#include <openssl/hmac.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/base/socket.h"
#include "codec/base/thread.h"
#include "host/worker/multihost/ferry.h"
#include "proto/cuda_coders.h"
#include "proto/worker_bodies.h"

#define HANDSHAKE_TIME (3 * VGPU_SECOND)
#define DIAL_INTERVAL (10 * VGPU_SECOND)

struct vgpu_peer_link {
    struct vgpu_peers *peers;
    uint64_t number;
    unsigned host; /* VGPU_HOST_MAX until one that called has said */
    bool is_dialled, is_open, is_over;
    int fd; /* this and `proof` go to the transport */
    SSL *proof;
    struct vgpu_transport *transport;
    struct vgpu_channel channel;
    struct vgpu_arena arena;
    unsigned char bytes[VGPU_CHUNK_BYTES];
};

static void lock(const struct vgpu_session *session)
{
    pthread_mutex_lock(&session->ferry->lock);
}

static void unlock(const struct vgpu_session *session)
{
    pthread_mutex_unlock(&session->ferry->lock);
}

static void dial(struct vgpu_peers *peers, unsigned host)
{
    struct vgpu_peer *peer = &peers->hosts[host];
    if (!peer->address[0] || peer->is_dialling || vgpu_now() < peer->next_dial)
        return;
    Vgpu__WorkerDial request = VGPU__WORKER_DIAL__INIT;
    request.host = host;
    request.address = peer->address;
    peer->next_dial = vgpu_now() + DIAL_INTERVAL;
    peer->is_dialling = vgpu_link_send(VGPU_LINK_FD, VGPU__CONTROL_METHOD__CONTROL_WORKER_DIAL,
                                       &request.base, -1, 0) == VGPU_OK;
}

/* With the tenant's name in it, so that another tenant's worker can't prove it even if told it. */
CUresult vgpu_serve_vgpuPeerKey(struct vgpu_job *job, const vgpuToken *secret)
{
    VGPU_CUDA_TRY(vgpu_ferry_start(job->session));
    struct vgpu_peers *peers = &job->session->ferry->peers;
    const char *tenant = job->session->tenancy.name;
    if (!secret || peers->has_key)
        return CUDA_ERROR_INVALID_VALUE;
    lock(job->session);
    peers->has_key = HMAC(EVP_sha256(), secret->bytes, sizeof secret->bytes,
                          (const unsigned char *)tenant, strlen(tenant), peers->key.bytes, NULL);
    unlock(job->session);
    return peers->has_key ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult vgpu_serve_vgpuPeerMeet(struct vgpu_job *job, unsigned int host, const char *address,
                                 const void *session, size_t size)
{
    struct vgpu_peers *peers = job->session->ferry ? &job->session->ferry->peers : NULL;
    if (!peers || !peers->has_key || host >= VGPU_HOST_MAX || !address || !session ||
        strlen(address) >= VGPU_ADDRESS_TEXT_BYTES || size != VGPU_SESSION_ID_BYTES)
        return CUDA_ERROR_INVALID_VALUE;
    lock(job->session);
    snprintf(peers->hosts[host].address, VGPU_ADDRESS_TEXT_BYTES, "%s", address);
    memcpy(peers->hosts[host].session_id, session, size);
    dial(peers, host);
    unlock(job->session);
    return CUDA_SUCCESS;
}

static struct vgpu_peer_link *find(const struct vgpu_peers *peers, uint64_t number)
{
    struct vgpu_peer_link *link = peers->links[number % VGPU_PEER_LINK_MAX];
    return link && link->number == number && link->is_open ? link : NULL;
}

bool vgpu_peers_is_open(const struct vgpu_peers *peers, uint64_t link)
{
    return link == VGPU_BY_CLIENT || find(peers, link);
}

bool vgpu_peers_choose(struct vgpu_peers *peers, unsigned host, uint64_t *link)
{
    for (size_t i = 0; i < VGPU_PEER_LINK_MAX; i++) {
        if (peers->links[i] && peers->links[i]->is_open && peers->links[i]->host == host) {
            *link = peers->links[i]->number;
            return true;
        }
    }
    dial(peers, host);
    if (peers->hosts[host].is_dialling && !peers->hosts[host].has_failed)
        return false;
    *link = VGPU_BY_CLIENT;
    return true;
}

static vgpu_status send_on(struct vgpu_channel *channel, struct vgpu_arena *arena,
                           const vgpuParcel *parcel, const void *bytes, size_t size)
{
    struct vgpu_coder coder = {.arena = arena, .name = "a parcel"};
    Vgpu__Cuda__VgpuParcelOutRequest notice = VGPU__CUDA__VGPU_PARCEL_OUT_REQUEST__INIT;
    notice.parcel = vgpu_pack_VgpuParcel(&coder, parcel);
    struct vgpu_outgoing frame = {
        .method = VGPU__CUDA__METHOD__METHOD_vgpuParcelOut, .bulk = bytes, .bulk_size = size};
    frame.message = vgpu_coder_serialize(&coder, &notice.base, &frame.message_size);
    vgpu_status status =
        frame.message && !coder.error ? vgpu_channel_send(channel, &frame) : VGPU_NO_MEMORY;
    vgpu_arena_rewind(arena, 0);
    return status == VGPU_OK ? VGPU_OK : vgpu_channel_fail(channel, status);
}

void vgpu_peers_send(struct vgpu_job *job, uint64_t number, const vgpuParcel *parcel,
                     const void *bytes, size_t size)
{
    struct vgpu_peer_link *link = find(&job->session->ferry->peers, number);
    if (!link && number != VGPU_BY_CLIENT)
        return;
    unlock(job->session);
    vgpu_status status = send_on(link ? &link->channel : &job->session->channel,
                                 &job->runner->arena, parcel, bytes, size);
    if (status != VGPU_OK && !link)
        vgpu_session_end(status);
    lock(job->session);
}

static void destroy(struct vgpu_peer_link *link)
{
    if (link->channel.buffer)
        vgpu_channel_fini(&link->channel);
    if (link->transport)
        link->transport->ops->destroy(link->transport);
    SSL_free(link->proof);
    vgpu_close(&link->fd);
    vgpu_arena_fini(&link->arena);
    free(link);
}

void vgpu_peers_sweep(struct vgpu_peers *peers)
{
    for (size_t i = 0; i < VGPU_PEER_LINK_MAX; i++) {
        if (peers->links[i] && peers->links[i]->is_over) {
            destroy(peers->links[i]);
            peers->links[i] = NULL;
        }
    }
}

static vgpu_status call(struct vgpu_peer_link *link, int64_t deadline)
{
    struct vgpu_greeting greeting = {
        VGPU_PROTOCOL_NEWEST, VGPU__TRANSPORT__TRANSPORT_TLS, VGPU__PURPOSE__PURPOSE_PEER, {0}};
    lock(link->peers->session);
    memcpy(greeting.session_id, link->peers->hosts[link->host].session_id,
           sizeof greeting.session_id);
    unlock(link->peers->session);
    vgpu_greeting_encode(&greeting, link->bytes);
    VGPU_TRY(vgpu_socket_send(link->fd, link->bytes, VGPU_GREETING_BYTES, deadline));
    VGPU_TRY(vgpu_socket_receive(link->fd, link->bytes, VGPU_FRAME_HEADER_BYTES, deadline));
    if (!vgpu_control_is_bare(link->bytes, VGPU_FRAME_HEADER_BYTES,
                              VGPU__CONTROL_METHOD__CONTROL_PROCEED))
        return VGPU_DENIED;
    return vgpu_session_key_connect(&link->peers->key, link->fd, deadline, &link->proof);
}

/* The caller's first parcel has no ticket, and says which host it is. */
static vgpu_status open_link(struct vgpu_peer_link *link)
{
    int64_t deadline = vgpu_now() + HANDSHAKE_TIME;
    if (link->is_dialled)
        VGPU_TRY(call(link, deadline));
    int fd = link->fd;
    SSL *proof = link->proof;
    link->fd = -1;
    link->proof = NULL;
    VGPU_TRY(vgpu_transport_tls.create(VGPU_SIDE_WORKER, fd, proof, deadline, &link->transport));
    VGPU_TRY(vgpu_channel_init(&link->channel, link->transport));
    vgpuParcel first = {.host = link->peers->session->host_index};
    return link->is_dialled ? send_on(&link->channel, &link->arena, &first, NULL, 0) : VGPU_OK;
}

static vgpu_status read_parcel(struct vgpu_peer_link *link)
{
    struct vgpu_frame frame;
    const void *message;
    struct vgpu_coder coder = {.arena = &link->arena, .name = "a parcel"};
    vgpu_arena_rewind(&link->arena, 0);
    VGPU_TRY(vgpu_channel_peek(&link->channel, &frame));
    VGPU_TRY(vgpu_channel_take(&link->channel, &message));
    if (frame.method != VGPU__CUDA__METHOD__METHOD_vgpuParcelOut)
        return VGPU_OK;
    const Vgpu__Cuda__VgpuParcelOutRequest *notice = (const void *)vgpu_coder_parse(
        &coder, &vgpu__cuda__vgpu_parcel_out_request__descriptor, message, frame.message_size);
    if (!notice || !notice->parcel || frame.bulk_size > sizeof link->bytes)
        return VGPU_PROTOCOL;
    vgpuParcel parcel = {0};
    vgpu_unpack_VgpuParcel(&coder, notice->parcel, &parcel);
    VGPU_TRY(vgpu_channel_read_bulk(&link->channel, link->bytes, frame.bulk_size));
    struct vgpu_session *session = link->peers->session;
    lock(session);
    bool is_first = link->host == VGPU_HOST_MAX;
    if (is_first && parcel.host < VGPU_HOST_MAX)
        link->host = parcel.host;
    bool is_good = is_first || vgpu_ferry_take(session->ferry, link->number, &parcel, link->bytes,
                                               frame.bulk_size);
    unlock(session);
    return is_good ? VGPU_OK : VGPU_PROTOCOL;
}

static void note_dialled(struct vgpu_peers *peers, unsigned host, bool has_failed)
{
    peers->hosts[host].is_dialling = false;
    peers->hosts[host].has_failed = has_failed;
    vgpu_ferry_wake(peers->session->ferry);
}

static void *read_link(void *argument)
{
    struct vgpu_peer_link *link = argument;
    struct vgpu_session *session = link->peers->session;
    pthread_detach(pthread_self());
    vgpu_status status = open_link(link);
    lock(session);
    link->is_open = status == VGPU_OK;
    if (link->is_dialled)
        note_dialled(link->peers, link->host, !link->is_open);
    unlock(session);
    if (status == VGPU_OK)
        vgpu_log(VGPU_LOG_INFO, "a link to another host's worker is open");
    while (status == VGPU_OK)
        status = read_parcel(link);
    vgpu_log(VGPU_LOG_INFO, "a link to another host's worker ends: %s", vgpu_status_text(status));
    if (link->channel.buffer)
        vgpu_channel_fail(&link->channel, status);
    lock(session);
    link->is_open = false;
    link->is_over = true;
    vgpu_ferry_wake(session->ferry);
    unlock(session);
    return NULL;
}

/* With the lock held. Takes over `fd` and `proof`, which is null for a link that we dialled. */
static bool start(struct vgpu_peers *peers, unsigned host, int fd, SSL *proof)
{
    struct vgpu_peer_link *link = calloc(1, sizeof *link);
    if (!link) {
        SSL_free(proof);
        vgpu_close(&fd);
        return false;
    }
    link->peers = peers;
    link->host = host;
    link->is_dialled = !proof;
    link->fd = fd;
    link->proof = proof;
    pthread_t thread;
    for (size_t i = 0; i < VGPU_PEER_LINK_MAX; i++) {
        link->number = ++peers->last_number;
        if (peers->links[link->number % VGPU_PEER_LINK_MAX])
            continue;
        if (vgpu_thread_start(&thread, "vgpu-peer", read_link, link) != VGPU_OK)
            break;
        peers->links[link->number % VGPU_PEER_LINK_MAX] = link;
        return true;
    }
    destroy(link);
    return false;
}

const struct vgpu_session_key *vgpu_peers_key(struct vgpu_session *session)
{
    if (!session->ferry)
        return NULL;
    lock(session);
    const struct vgpu_peers *peers = &session->ferry->peers;
    const struct vgpu_session_key *key = peers->has_key ? &peers->key : NULL;
    unlock(session);
    return key;
}

void vgpu_peers_take_dialled(struct vgpu_session *session, unsigned host, int fd)
{
    if (!session->ferry || host >= VGPU_HOST_MAX) {
        vgpu_close(&fd);
        return;
    }
    lock(session);
    if (fd < 0 || !start(&session->ferry->peers, host, fd, NULL))
        note_dialled(&session->ferry->peers, host, true);
    unlock(session);
}

void vgpu_peers_take_caller(struct vgpu_session *session, int fd, SSL *proof)
{
    lock(session);
    start(&session->ferry->peers, VGPU_HOST_MAX, fd, proof);
    unlock(session);
}
