#include "codec/transport/ucx.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "codec/base/log.h"
#include "codec/base/socket.h"
#include "codec/base/text.h"
#include "codec/transport/ucx_loader.h"
#include "proto/control.pb-c.h"

#define TAG_LABEL "EXPORTER-vgpu-ucx"

/* As it is on the wire, where only `size` of its bytes follow. docs/protocol.md is the reference.
 */
struct card {
    uint32_t has_failed, size;
    char bytes[64 << 10]; /* an address, or why there is none */
};

struct meeting {
    enum vgpu_side side;
    int fd;
    SSL *proof;
    int64_t deadline;
    struct card ours, theirs;
};

static vgpu_status move(struct meeting *meeting, bool sends, void *bytes, size_t size)
{
    SSL *proof = meeting->proof;
    for (size_t done = 0, step; done < size; done += step) {
        char *next = (char *)bytes + done;
        if (sends ? SSL_write_ex(proof, next, size - done, &step)
                  : SSL_read_ex(proof, next, size - done, &step))
            continue;
        step = 0;
        ERR_clear_error();
        if (!(sends ? SSL_want_write(proof) : SSL_want_read(proof)))
            return VGPU_CLOSED;
        VGPU_TRY(vgpu_socket_wait(meeting->fd, sends ? POLLOUT : POLLIN, meeting->deadline));
    }
    return VGPU_OK;
}

/* UCX would pick shared memory for any peer on this machine, and then fail: its segments are open
 * only to the user who made them, and it watches over their owner by a process id. */
static vgpu_status trade_identities(struct meeting *meeting, bool *are_same)
{
    struct stat processes = {0};
    stat("/proc/self/ns/pid", &processes);
    uint64_t ours[] = {geteuid(), processes.st_ino}, theirs[VGPU_COUNT(ours)];
    VGPU_TRY(move(meeting, true, ours, sizeof ours));
    VGPU_TRY(move(meeting, false, theirs, sizeof theirs));
    *are_same = memcmp(ours, theirs, sizeof ours) == 0;
    return VGPU_OK;
}

static vgpu_status trade_cards(struct meeting *meeting)
{
    struct card *theirs = &meeting->theirs;
    size_t head = offsetof(struct card, bytes);
    VGPU_TRY(move(meeting, true, &meeting->ours, head + meeting->ours.size));
    VGPU_TRY(move(meeting, false, theirs, head));
    if (theirs->size >= sizeof theirs->bytes)
        return VGPU_PROTOCOL;
    return move(meeting, false, theirs->bytes, theirs->size);
}

/* Only the two ends of this very handshake, which took the session's key, can work these out. */
static bool derive_tags(const struct meeting *meeting, struct vgpu_ucx_opening *opening)
{
    struct vgpu_ucx_tag tags[2];
    if (SSL_export_keying_material(meeting->proof, (unsigned char *)tags, sizeof tags, TAG_LABEL,
                                   strlen(TAG_LABEL), NULL, 0, 0) != 1)
        return false;
    opening->our_tag = tags[meeting->side];
    opening->their_tag = tags[!meeting->side];
    return true;
}

static vgpu_status broke_off(vgpu_status status, struct vgpu_error *error)
{
    return vgpu_fail(error, status, "UCX's addresses were not traded: %s; see the host's log",
                     vgpu_status_text(status));
}

static vgpu_status blame_peer(const struct meeting *meeting, struct vgpu_error *error)
{
    char why[512];
    vgpu_text_clean(why, sizeof why, meeting->theirs.bytes);
    return vgpu_fail(error, VGPU_SYSTEM, "on the %s, %s",
                     meeting->side == VGPU_SIDE_CLIENT ? "host" : "client", why);
}

static void log_line(const char *text)
{
    vgpu_log(VGPU_LOG_WARN, "UCX: %s", text);
}

/* It may leave a transport in `opening`, on failure too. */
static vgpu_status meet(struct meeting *meeting, struct vgpu_ucx_opening *opening,
                        struct vgpu_error *error)
{
    vgpu_status status = derive_tags(meeting, opening)
                             ? trade_identities(meeting, &opening->may_share_memory)
                             : VGPU_SYSTEM;
    if (status != VGPU_OK)
        return broke_off(status, error);
    const struct vgpu_ucx_plugin *plugin;
    struct card *ours = &meeting->ours;
    vgpu_status opened = vgpu_ucx_enter(NULL, opening, &plugin, error);
    ours->has_failed = opened != VGPU_OK;
    ours->size = (uint32_t)(ours->has_failed ? strlen(error->text) : opening->address_size);
    if (ours->has_failed)
        memcpy(ours->bytes, error->text, ours->size);
    status = trade_cards(meeting);
    VGPU_TRY(opened);
    if (status != VGPU_OK)
        return broke_off(status, error);
    if (meeting->theirs.has_failed)
        return blame_peer(meeting, error);
    opening->transport->liveness_socket = meeting->fd;
    meeting->fd = -1;
    return plugin->connect(opening->transport, meeting->theirs.bytes, meeting->deadline, error);
}

vgpu_status vgpu_ucx_load(const char *path, struct vgpu_error *error)
{
    const struct vgpu_ucx_plugin *plugin;
    return vgpu_ucx_enter(path, NULL, &plugin, error);
}

vgpu_status vgpu_ucx_create(enum vgpu_side side, int fd, SSL *proof, int64_t deadline,
                            struct vgpu_transport **out, struct vgpu_error *error)
{
    struct vgpu_ucx_opening opening = {.log = log_line};
    struct meeting *meeting = calloc(1, sizeof *meeting);
    vgpu_status status;
    if (meeting) {
        meeting->side = side;
        meeting->fd = fd;
        meeting->proof = proof;
        meeting->deadline = deadline;
        opening.address = meeting->ours.bytes;
        opening.address_size = sizeof meeting->ours.bytes - 1;
        status = meet(meeting, &opening, error);
        fd = meeting->fd;
    } else {
        status = vgpu_fail(error, VGPU_NO_MEMORY, "out of memory while opening the session");
    }
    free(meeting);
    SSL_free(proof);
    vgpu_close(&fd);
    if (status == VGPU_OK)
        *out = opening.transport;
    else if (opening.transport)
        opening.transport->ops->destroy(opening.transport);
    return status;
}

static vgpu_status ucx_create(enum vgpu_side side, int fd, SSL *proof, int64_t deadline,
                              struct vgpu_transport **out)
{
    struct vgpu_error error;
    vgpu_status status = vgpu_ucx_create(side, fd, proof, deadline, out, &error);
    if (status != VGPU_OK)
        vgpu_log(VGPU_LOG_WARN, "%s", error.text);
    return status;
}

/* What this creates has the plug-in's table, which has the other operations. */
const struct vgpu_transport_ops vgpu_transport_ucx = {
    .name = "ucx",
    .number = VGPU__TRANSPORT__TRANSPORT_UCX,
    .create = ucx_create,
};
