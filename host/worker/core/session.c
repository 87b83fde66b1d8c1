#include "host/worker/core/session.h"

#include <stdlib.h>
#include <unistd.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

#include "codec/base/log.h"
#include "host/worker/core/handles.h"

vgpu_status vgpu_session_create(struct vgpu_transport *transport, unsigned host_index,
                                struct vgpu_session **out)
{
    struct vgpu_session *session = calloc(1, sizeof *session);
    if (!session || vgpu_channel_init(&session->channel, transport) != VGPU_OK) {
        transport->ops->destroy(transport);
        free(session);
        return VGPU_NO_MEMORY;
    }
    session->host_index = host_index;
    session->standby.session = session->reader.session = session;
    vgpu_backlog_init(&session->backlog);
    pthread_mutex_init(&session->failures.lock, NULL);
    pthread_mutex_init(&session->twin_lock, NULL);
    pthread_mutex_init(&session->lock, NULL);
    vgpu_fair_lock_init(&session->write_back_lock);
    TAILQ_INIT(&session->write_backs);
    vgpu_ipc_client_init(&session->ipc_client);
    vgpu_handles_init(session);
    *out = session;
    return VGPU_OK;
}

void vgpu_session_end(vgpu_status why)
{
    bool is_ordinary = why == VGPU_CLOSED;
    vgpu_log(is_ordinary ? VGPU_LOG_INFO : VGPU_LOG_ERROR, "the session ends: %s",
             vgpu_status_text(why));
#ifdef __SANITIZE_ADDRESS__
    __lsan_do_leak_check();
#endif
    /* Not exit: other threads may be inside the driver, which its destructors do not expect. */
    _exit(is_ordinary ? EXIT_SUCCESS : EXIT_FAILURE);
}
