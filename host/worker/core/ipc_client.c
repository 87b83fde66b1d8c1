#include "host/worker/core/ipc_client.h"

#include <openssl/rand.h>
#include <string.h>

#include "codec/base/clock.h"
#include "host/worker/core/session.h"
#include "proto/control.pb-c.h"

_Static_assert(sizeof(vgpuToken) == VGPU_IPC_EXPORT_TOKEN_BYTES, "the daemon takes whole tokens");

void vgpu_ipc_client_init(struct vgpu_ipc_client *ipc_client)
{
    pthread_mutex_init(&ipc_client->asking, NULL);
    pthread_mutex_init(&ipc_client->lock, NULL);
    pthread_cond_init(&ipc_client->changed, NULL);
}

static void tell(Vgpu__WorkerIpcRequest__Action action, struct vgpu_ipc_export exported)
{
    Vgpu__WorkerIpcRequest request = VGPU__WORKER_IPC_REQUEST__INIT;
    request.action = action;
    request.kind = exported.kind;
    request.token = (ProtobufCBinaryData){sizeof exported.token, exported.token.bytes};
    request.content = (ProtobufCBinaryData){sizeof exported.content, exported.content};
    int fd = action == VGPU__WORKER_IPC_REQUEST__ACTION__EXPORT ? exported.fd : -1;
    vgpu_status status =
        vgpu_worker_ipc_send(VGPU_WORKER_IPC_FD, VGPU__CONTROL_METHOD__CONTROL_WORKER_IPC_REQUEST,
                             &request.base, fd, VGPU_NEVER);
    if (status != VGPU_OK)
        vgpu_session_end(status);
}

static struct vgpu_worker_ipc_message ask(struct vgpu_ipc_client *ipc_client,
                                          Vgpu__WorkerIpcRequest__Action action,
                                          const struct vgpu_ipc_export *exported)
{
    pthread_mutex_lock(&ipc_client->asking);
    tell(action, *exported);
    pthread_mutex_lock(&ipc_client->lock);
    while (!ipc_client->is_answered)
        pthread_cond_wait(&ipc_client->changed, &ipc_client->lock);
    struct vgpu_worker_ipc_message answer = ipc_client->answer;
    ipc_client->is_answered = false;
    pthread_mutex_unlock(&ipc_client->lock);
    pthread_mutex_unlock(&ipc_client->asking);
    return answer;
}

vgpu_status vgpu_ipc_client_receive(struct vgpu_ipc_client *ipc_client,
                                    struct vgpu_worker_ipc_message *message)
{
    pthread_mutex_lock(&ipc_client->lock);
    bool is_expected = !ipc_client->is_answered;
    if (is_expected) {
        ipc_client->answer = *message;
        *message = (struct vgpu_worker_ipc_message){.fd = -1};
    }
    ipc_client->is_answered = true;
    pthread_cond_signal(&ipc_client->changed);
    pthread_mutex_unlock(&ipc_client->lock);
    return is_expected ? VGPU_OK : VGPU_PROTOCOL;
}

bool vgpu_ipc_client_export(struct vgpu_ipc_client *ipc_client, struct vgpu_ipc_export *exported)
{
    if (RAND_bytes(exported->token.bytes, sizeof exported->token) != 1)
        return false;
    memcpy(exported->token.bytes, &exported->loan, sizeof exported->loan);
    struct vgpu_worker_ipc_message answer =
        ask(ipc_client, VGPU__WORKER_IPC_REQUEST__ACTION__EXPORT, exported);
    bool done = ((const Vgpu__WorkerIpcReply *)answer.body)->done;
    vgpu_worker_ipc_message_fini(&answer);
    return done;
}

bool vgpu_ipc_client_find(struct vgpu_ipc_client *ipc_client, struct vgpu_ipc_export *exported)
{
    struct vgpu_worker_ipc_message answer =
        ask(ipc_client, VGPU__WORKER_IPC_REQUEST__ACTION__FIND, exported);
    const Vgpu__WorkerIpcReply *found = (const Vgpu__WorkerIpcReply *)answer.body;
    bool done = found->done && found->content.len == sizeof exported->content;
    if (done) {
        memcpy(exported->content, found->content.data, sizeof exported->content);
        memcpy(&exported->loan, exported->token.bytes, sizeof exported->loan);
        exported->fd = answer.fd;
        answer.fd = -1;
    }
    vgpu_worker_ipc_message_fini(&answer);
    return done;
}

void vgpu_ipc_client_withdraw(const struct vgpu_ipc_export *exported)
{
    tell(VGPU__WORKER_IPC_REQUEST__ACTION__WITHDRAW, *exported);
}
