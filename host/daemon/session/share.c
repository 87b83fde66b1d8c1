#include "host/daemon/session/share.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "codec/base/log.h"
#include "codec/base/socket.h"

enum {
    SESSION_SHARE_MAX = 1 << 16
};

struct vgpu_share {
    LIST_ENTRY(vgpu_share) link;
    struct vgpu_host_session *owner;
    uint8_t token[VGPU_SHARE_TOKEN_BYTES];
    uint32_t kind;
    uint8_t content[VGPU_SHARE_CONTENT_BYTES];
    int fd;
};

static int compare(const void *left, const void *right)
{
    const struct vgpu_share *a = left, *b = right;
    int order = strcmp(a->owner->tenant->name, b->owner->tenant->name);
    return order ? order : memcmp(a->token, b->token, sizeof a->token);
}

/* No session may take more than half of the descriptors that the others have left. */
static bool has_room(const struct vgpu_host_session *session, bool for_descriptor)
{
    if (session->share_count < SESSION_SHARE_MAX &&
        (!for_descriptor || session->shared_fd_count < session->daemon->shared_fds_left))
        return true;
    vgpu_log(VGPU_LOG_WARN, "session %" PRIu64 " has exported too many %s", session->number,
             for_descriptor ? "descriptors; raise this host's limit on open files" : "handles");
    return false;
}

static bool offer(const struct vgpu_share *offered, int *fd)
{
    struct vgpu_host_session *session = offered->owner;
    struct vgpu_share *share = has_room(session, *fd >= 0) ? malloc(sizeof *share) : NULL;
    if (!share)
        return false;
    *share = *offered;
    struct vgpu_share **node = tsearch(share, &session->daemon->shares, compare);
    if (!node || *node != share) {
        free(share);
        return false;
    }
    share->fd = *fd;
    *fd = -1;
    LIST_INSERT_HEAD(&session->shares, share, link);
    session->share_count++;
    session->shared_fd_count += share->fd >= 0;
    session->daemon->shared_fds_left -= share->fd >= 0;
    return true;
}

static void withdraw(struct vgpu_share *share)
{
    struct vgpu_host_session *session = share->owner;
    tdelete(share, &session->daemon->shares, compare);
    LIST_REMOVE(share, link);
    session->share_count--;
    session->shared_fd_count -= share->fd >= 0;
    session->daemon->shared_fds_left += share->fd >= 0;
    vgpu_close(&share->fd);
    free(share);
}

vgpu_status vgpu_share_serve(struct vgpu_host_session *session, struct vgpu_link_message *message)
{
    const Vgpu__WorkerShare *request = (const Vgpu__WorkerShare *)message->body;
    struct vgpu_share key = {.owner = session, .kind = request->kind};
    if (request->token.len != sizeof key.token || request->content.len != sizeof key.content)
        return VGPU_PROTOCOL;
    memcpy(key.token, request->token.data, sizeof key.token);
    memcpy(key.content, request->content.data, sizeof key.content);
    struct vgpu_share **node = tfind(&key, &session->daemon->shares, compare);
    struct vgpu_share *found = node && (*node)->kind == key.kind ? *node : NULL;

    Vgpu__WorkerShared answer = VGPU__WORKER_SHARED__INIT;
    int fd = -1;
    if (request->action == VGPU__WORKER_SHARE__ACTION__WITHDRAW) {
        if (found && found->owner == session)
            withdraw(found);
        return VGPU_OK;
    }
    if (request->action == VGPU__WORKER_SHARE__ACTION__OFFER) {
        answer.done = offer(&key, &message->fd);
    } else if (found) {
        answer.done = true;
        answer.content = (ProtobufCBinaryData){sizeof found->content, found->content};
        fd = found->fd;
    }
    /* A worker asks one thing at a time, so there is always room for this. */
    return vgpu_link_send(session->link, VGPU__CONTROL_METHOD__CONTROL_WORKER_SHARED, &answer.base,
                          fd, 0);
}

void vgpu_shares_withdraw_all(struct vgpu_host_session *session)
{
    for (struct vgpu_share *share = LIST_FIRST(&session->shares), *next; share; share = next) {
        next = LIST_NEXT(share, link);
        withdraw(share);
    }
}
