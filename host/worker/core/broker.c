#include "host/worker/core/broker.h"

#include <openssl/rand.h>
#include <string.h>

#include "codec/base/clock.h"
#include "host/worker/core/session.h"
#include "proto/control.pb-c.h"

_Static_assert(sizeof(vgpuToken) == VGPU_SHARE_TOKEN_BYTES, "the daemon takes whole tokens");

void vgpu_broker_init(struct vgpu_broker *broker)
{
    pthread_mutex_init(&broker->asking, NULL);
    pthread_mutex_init(&broker->lock, NULL);
    pthread_cond_init(&broker->changed, NULL);
}

static void tell(Vgpu__WorkerShare__Action action, struct vgpu_share share)
{
    Vgpu__WorkerShare request = VGPU__WORKER_SHARE__INIT;
    request.action = action;
    request.kind = share.kind;
    request.token = (ProtobufCBinaryData){sizeof share.token, share.token.bytes};
    request.content = (ProtobufCBinaryData){sizeof share.content, share.content};
    int fd = action == VGPU__WORKER_SHARE__ACTION__OFFER ? share.fd : -1;
    vgpu_status status = vgpu_link_send(VGPU_LINK_FD, VGPU__CONTROL_METHOD__CONTROL_WORKER_SHARE,
                                        &request.base, fd, VGPU_NEVER);
    if (status != VGPU_OK)
        vgpu_session_end(status);
}

static struct vgpu_link_message ask(struct vgpu_broker *broker, Vgpu__WorkerShare__Action action,
                                    const struct vgpu_share *share)
{
    pthread_mutex_lock(&broker->asking);
    tell(action, *share);
    pthread_mutex_lock(&broker->lock);
    while (!broker->is_answered)
        pthread_cond_wait(&broker->changed, &broker->lock);
    struct vgpu_link_message answer = broker->answer;
    broker->is_answered = false;
    pthread_mutex_unlock(&broker->lock);
    pthread_mutex_unlock(&broker->asking);
    return answer;
}

vgpu_status vgpu_broker_receive(struct vgpu_broker *broker, struct vgpu_link_message *message)
{
    pthread_mutex_lock(&broker->lock);
    bool is_expected = !broker->is_answered;
    if (is_expected) {
        broker->answer = *message;
        *message = (struct vgpu_link_message){.fd = -1};
    }
    broker->is_answered = true;
    pthread_cond_signal(&broker->changed);
    pthread_mutex_unlock(&broker->lock);
    return is_expected ? VGPU_OK : VGPU_PROTOCOL;
}

bool vgpu_broker_offer(struct vgpu_broker *broker, struct vgpu_share *share)
{
    if (RAND_bytes(share->token.bytes, sizeof share->token) != 1)
        return false;
    memcpy(share->token.bytes, &share->loan, sizeof share->loan);
    struct vgpu_link_message answer = ask(broker, VGPU__WORKER_SHARE__ACTION__OFFER, share);
    bool done = ((const Vgpu__WorkerShared *)answer.body)->done;
    vgpu_link_message_fini(&answer);
    return done;
}

bool vgpu_broker_find(struct vgpu_broker *broker, struct vgpu_share *share)
{
    struct vgpu_link_message answer = ask(broker, VGPU__WORKER_SHARE__ACTION__FIND, share);
    const Vgpu__WorkerShared *found = (const Vgpu__WorkerShared *)answer.body;
    bool done = found->done && found->content.len == sizeof share->content;
    if (done) {
        memcpy(share->content, found->content.data, sizeof share->content);
        memcpy(&share->loan, share->token.bytes, sizeof share->loan);
        share->fd = answer.fd;
        answer.fd = -1;
    }
    vgpu_link_message_fini(&answer);
    return done;
}

void vgpu_broker_withdraw(const struct vgpu_share *share)
{
    tell(VGPU__WORKER_SHARE__ACTION__WITHDRAW, *share);
}
